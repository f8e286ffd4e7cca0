"""Fields past a table's last named column, in the two layouts where their meaning is clear."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Sequence

from core.errors import listing, log
from data.tables.cells import Row
from data.tables.table import Table

_ROWS_SAMPLED = 30


def allowing_overflow(table: Table, texts: Sequence[int], labels: Sequence[int]) -> Table:
    """Only where a text is the last column, so that no label can have moved out of its place."""
    width = max((place for place, name in enumerate(table.columns, 1) if name.strip()), default=0)
    if width - 1 not in texts or max(labels, default=0) >= width:
        return table
    if table.separator == "\t" and not table.has_header:  # As STS-B notes some rows' sources.
        fate = "fields past --column_names, which are left out"
        return _mended(table, width, fate, lambda cells: cells[:width])
    if table.separator in (",", ";") and _has_spill_over_columns(table, width):
        separator = table.separator

        def rejoined(cells: list[str]) -> list[str]:
            return [*cells[: width - 1], separator.join(cells[width - 1 :]).rstrip(separator)]

        fate = "cells under no name, which are read as the rest of the text"
        return _mended(table, width, fate, rejoined)
    return table


def _has_spill_over_columns(table: Table, width: int) -> bool:
    """A spreadsheet that splits a few texts at their commas pads all rows to the widest."""
    extras = [cells[width:] for _, cells in itertools.islice(table.read(), _ROWS_SAMPLED)]
    num_filled = sum(any(map(str.strip, cells)) for cells in extras)
    return 2 * sum(map(bool, extras)) > len(extras) and 2 * num_filled < len(extras)


def _mended(table: Table, width: int, fate: str, mend: Callable[[list[str]], list[str]]) -> Table:
    def overflows(cells: list[str]) -> bool:
        return any(map(str.strip, cells[width:]))

    def read() -> Iterator[Row]:
        return ((line, mend(cells) if overflows(cells) else cells) for line, cells in table.read())

    if lines := [line for line, cells in table.read() if overflows(cells)]:
        log.warning("%s: %d rows have %s: lines %s.", table.path, len(lines), fate, listing(lines))
    return dataclasses.replace(table, columns=table.columns[:width], read=read)
