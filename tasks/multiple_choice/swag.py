"""SWAG's layout: a sentence, the start of the next, and the endings to choose from."""

from typing import NamedTuple, Self

from core.errors import BadRows, InputError
from core.text import TextFile
from data.tables.table import ColumnRole, Table, open_table

_LAYOUT = "SWAG's layout has sent1, sent2, ending0, ending1 and so on, and label, counted from 0."
SWAG_NAMES = ("sent1", "sent2", "startphrase", "ending0", "ending1", "label")


class ChoiceRow(NamedTuple):
    context: str
    choices: tuple[str, ...]
    label: int | None


class SwagColumns(NamedTuple):
    context: int
    opening: int | None
    endings: list[int]

    @classmethod
    def find(cls, table: Table) -> Self:
        context = table.require(ColumnRole(["sent1", "startphrase"], layout=_LAYOUT))
        # startphrase already ends with sent2.
        opening = table.find(["sent2"]) if context == table.find(["sent1"]) else None
        endings: list[int] = []
        while (column := table.find([f"ending{len(endings)}"])) is not None:
            endings.append(column)
        if len(endings) < 2:
            raise table.missing(f"'ending{len(endings)}'", _LAYOUT)
        return cls(context, opening, endings)

    def texts(self, cells: list[str]) -> list[str]:
        """A row's context, then its choices."""
        endings = [cells[column].strip() for column in self.endings]
        while endings and not endings[-1]:  # A row may have fewer than the file has columns.
            endings.pop()
        if len(endings) < 2 or not all(endings):
            raise InputError(f"ending{[*endings, ''].index('')} is empty.")
        start = "" if self.opening is None else cells[self.opening]
        return [cells[self.context].strip(), *(f"{start} {text}".strip() for text in endings)]


def read_choices(file: TextFile, needs_labels: bool, skip_bad_rows: bool) -> list[ChoiceRow]:
    table = open_table(file, SWAG_NAMES)
    columns = SwagColumns.find(table)
    role = ColumnRole(["label"], layout=_LAYOUT)
    label = table.require(role) if needs_labels else table.column(role)

    # A Parquet file may store a name for each number, and its cells then hold the names.
    names = () if label is None else table.stored_labels.get(label, ())
    numbers = {str(name): index for index, name in enumerate(names or range(len(columns.endings)))}
    rows = []
    bad_rows = BadRows(file.path, skip_bad_rows if needs_labels else None)
    for line, cells in table.rows(bad_rows):
        try:
            context, *texts = columns.texts(cells)
        except InputError as error:
            bad_rows.report(line, str(error))
            continue
        stated = "" if label is None else cells[label].strip()
        answer = numbers.get(stated.removesuffix(".0"))
        if answer is not None and answer >= len(texts):
            answer = None
        if answer is None and needs_labels:
            bad_rows.report(line, f"label {stated!r} is not a number from 0 to {len(texts) - 1}.")
        else:
            rows.append(ChoiceRow(context, tuple(texts), answer))
    bad_rows.summarize()
    if not rows:
        raise InputError(f"{file} holds no examples.")
    return rows
