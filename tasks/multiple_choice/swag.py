"""Multiple choice, in SWAG's layout: a sentence, the start of the next, and its endings."""

import re
from typing import NamedTuple, Self

from core.errors import BadRows, InputError
from core.text import TextFile
from data.tables.header import column_key
from data.tables.table import ColumnRole, Table, open_table

_LAYOUT = (
    "Multiple choice needs sent1 or question; ending0, ending1 and so on, or choice0, choice1; "
    "and label. The choices and the label count from 0."
)
_CONTEXTS = ("sent1", "startphrase", "context", "question")
# What each choice continues or answers. A startphrase already ends with sent2.
_OPENINGS = {"sent1": "sent2", "context": "question"}
_CHOICES = ("ending", "choice", "option")
_CHOICE_COLUMN = re.compile(rf"({'|'.join(_CHOICES)})[\da-e]")
SWAG_NAMES = (*_CONTEXTS, "sent2", "ending0", "ending1", "choice0", "choice1", "label")


class ChoiceRow(NamedTuple):
    context: str
    choices: tuple[str, ...]
    label: int | None
    # As a spreadsheet numbers it.
    number: int


class SwagColumns(NamedTuple):
    context: int
    opening: int | None
    endings: list[int]

    @classmethod
    def find(cls, table: Table) -> Self:
        context = table.require(ColumnRole(_CONTEXTS, layout=_LAYOUT))
        follower = _OPENINGS.get(column_key(table.columns[context]))
        opening = table.find([follower]) if follower else None
        endings: list[int] = []
        while (column := table.find(f"{name}{len(endings)}" for name in _CHOICES)) is not None:
            endings.append(column)
        if len(endings) < 2:
            raise table.missing(f"'ending{len(endings)}'", _LAYOUT)
        return cls(context, opening, endings)

    def texts(self, cells: list[str]) -> list[str]:
        """Returns a row's context, then its choices."""
        endings = [cells[column].strip() for column in self.endings]
        while endings and not endings[-1]:  # A row may have fewer than the file has columns.
            endings.pop()
        if len(endings) < 2 or not all(endings):
            raise InputError(f"choice {[*endings, ''].index('')} is empty.")
        start = "" if self.opening is None else cells[self.opening]
        return [cells[self.context].strip(), *(f"{start} {text}".strip() for text in endings)]


def holds_choices(table: Table) -> bool:
    """Tells whether a table has choices, in this layout or in one that the reader will refuse."""
    keys = set(map(column_key, table.columns))
    numbered = list(filter(_CHOICE_COLUMN.fullmatch, keys))
    return len(numbered) > 1 or bool(keys & {"choices", "endings"})


def read_choices(file: TextFile, needs_labels: bool, skip_bad_rows: bool) -> list[ChoiceRow]:
    table = open_table(file, SWAG_NAMES)
    columns = SwagColumns.find(table)
    role = ColumnRole(["label"], layout=_LAYOUT)
    label = table.require(role) if needs_labels else table.column(role)

    # A Parquet file may store a name for each number, and its cells then hold the names.
    names = () if label is None else table.stored_labels.get(label, ())
    numbers = {str(name): index for index, name in enumerate(names or range(len(columns.endings)))}
    rows, stated_labels = [], set()
    bad_rows = BadRows(file.path, skip_bad_rows if needs_labels else None)
    for line, cells in table.rows(bad_rows):
        try:
            context, *texts = columns.texts(cells)
        except InputError as error:
            bad_rows.report(line, str(error))
            continue
        stated = "" if label is None else cells[label].strip().removesuffix(".0")
        stated_labels.add(stated)
        answer = numbers.get(stated)
        if answer is not None and answer >= len(texts):
            answer = None
        if answer is None and needs_labels:
            bad_rows.report(line, f"label {stated!r} is not a number from 0 to {len(texts) - 1}.")
        else:
            rows.append(ChoiceRow(context, tuple(texts), answer, table.row_number(line)))
    # With --skip_bad_rows, labels that count from 1 would all point at the next choice.
    count_from_one = str(len(numbers)) in stated_labels and "0" not in stated_labels
    if needs_labels and count_from_one and not names:
        raise InputError(f"{file}: the labels seem to count from 1.\n{_LAYOUT}")
    bad_rows.summarize()
    if not any(row.context for row in rows):
        raise InputError(f"{file} holds no examples with a context.")
    return rows
