"""Texts without labels, to predict, search or distill on: a table's rows, or a file's lines."""

import re
from collections.abc import Collection, Iterator, Sequence

from core.comma_lists import split_list
from core.text import TextFile
from data.batches.examples import PART_SEPARATOR
from data.tables.cells import Row
from data.tables.header import SEPARATORS, column_key
from data.tables.table import Table, detect_format, open_table
from data.tables.text_columns import ColumnNames


def open_inputs(
    file: TextFile,
    expected: Collection[str],
    explicit: ColumnNames,
    line_parts: Sequence[str] = ("text",),
) -> Table:
    """Opens a table. Plain lines are one too, whose columns, `line_parts`, " ||| " separates."""
    if explicit != ColumnNames() or holds_table(file, expected):
        return open_table(file, [*explicit.listed(), *expected], split_list(explicit.header or ""))

    def rows() -> Iterator[Row]:
        for line, text in enumerate(file.lines(), 1):
            cells = text.split(PART_SEPARATOR, len(line_parts) - 1)
            yield line, cells + [""] * (len(line_parts) - len(cells))

    return Table(file.path, list(line_parts), rows, has_header=False)


def holds_table(file: TextFile, expected: Collection[str]) -> bool:
    """Tells a table, in any format, from plain lines. `expected` are its columns' likely names."""
    kind = detect_format(file)
    if kind != "text":
        return kind != "empty"
    first_line = file.start().splitlines()[0]
    return is_header(first_line, expected) or "__label__" in first_line  # As fastText writes.


def is_header(line: str, expected: Collection[str]) -> bool:
    """Tells a line of several short cells, one of them an `expected` name, from a text."""
    cells = re.split(f"[{SEPARATORS}]", line)
    if len(cells) < 2 or PART_SEPARATOR in line or any(len(cell.split()) > 3 for cell in cells):
        return False
    return not set(map(column_key, expected)).isdisjoint(map(column_key, cells))
