"""The tables that `bertkit predict` reads: a row is an input, and its cells are its fields."""

import itertools
from collections.abc import Iterator

from apps.input_lines import JSON_DOCUMENT, Input, known_names
from core.comma_lists import split_list
from core.errors import BadRows, InputError
from core.text import TextFile
from data.tables.table import is_binary_table, is_json, is_table, open_table
from data.tables.text_columns import ColumnNames
from inference.prediction_adapter import PredictionAdapter

_ROWS_SAMPLED = 30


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


def holds_rows(file: TextFile, explicit: ColumnNames, names: list[str]) -> bool:
    """JSON Lines are read as lines, so that their values keep their types."""
    if is_binary_table(file.path):
        return True
    first_line = next(filter(str.strip, file.lines()), "")
    if not first_line or is_json(file.path, first_line):
        return bool(JSON_DOCUMENT.match(first_line))
    if explicit != ColumnNames():
        return True
    if not (is_table(file.path) or "__label__" in first_line):  # The latter is fastText's.
        return False
    # A text a line may be saved as .csv too. It has neither a header nor even columns.
    table = open_table(file, names)
    if table.find(names) is not None:
        return True
    try:
        widths = {len(cells) for _, cells in itertools.islice(table.read(), _ROWS_SAMPLED) if cells}
    except InputError:
        return False
    return len(table.columns) > 1 and widths <= {len(table.columns)}


def read_rows(
    file: TextFile,
    form: PredictionAdapter,
    needs_pairs: bool,
    explicit: ColumnNames,
    learned: ColumnNames,
) -> Iterator[Input]:
    table = open_table(
        file, known_names(form, explicit, learned), split_list(explicit.header or "")
    )
    texts_of = form.row_reader(table, explicit, learned, needs_pairs)
    names = table.distinct_names()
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
