"""The tables that `bertkit predict` reads: a row is an input, and its cells are its fields."""

from collections.abc import Iterator

from commands.input_lines import Input
from core.comma_lists import split_list
from core.errors import BadRows, InputError
from core.text import TextFile
from data.tables.table import is_json, is_table, open_table
from data.tables.text_columns import ColumnNames
from runtime.json_form import JsonForm


class _HeldRows(BadRows):
    """Keeps the malformed rows, since each has its place in the output."""

    def __init__(self, path: str) -> None:
        super().__init__(path, skip=True)
        self._held: list[Input] = []

    def report(self, line: int, cause: str) -> None:
        self._held.append(Input(line, {}, [], cause))

    def release(self) -> list[Input]:
        held, self._held = self._held, []
        return held


def holds_rows(file: TextFile, typed: ColumnNames) -> bool:
    """JSON Lines are read as lines, so that their values keep their types."""
    if is_table(file.path):
        return True
    return typed != ColumnNames() and not is_json(
        file.path, next(filter(str.strip, file.lines()), "")
    )


def read_rows(
    file: TextFile, form: JsonForm, needs_pairs: bool, typed: ColumnNames, learned: ColumnNames
) -> Iterator[Input]:
    known = filter(None, (typed.text, typed.text_pair, learned.text, learned.text_pair))
    table = open_table(file, [*known, *form.usual_columns], split_list(typed.header or ""))
    texts_of = form.row_reader(table, typed, learned, needs_pairs)
    names = _distinct(table.columns)
    malformed = _HeldRows(file.path)
    for line, cells in table.rows(malformed):
        yield from malformed.release()
        fields = dict(zip(names, cells, strict=True))
        try:
            texts = texts_of(cells)
            if any(map(str.strip, texts)):
                form.check(texts)
            else:
                texts = []
        except InputError as error:
            yield Input(line, fields, [], str(error))
        else:
            yield Input(line, fields, texts)
    yield from malformed.release()


def _distinct(columns: list[str]) -> list[str]:
    """A column with no name of its own is named by its place, or its cells would be lost."""
    names: dict[str, None] = {}
    for place, name in enumerate(map(str.strip, columns), 1):
        while not name or name in names:
            name = f"{name or 'column'}_{place}"
        names[name] = None
    return list(names)
