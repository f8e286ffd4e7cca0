"""Finding a table's separator and its header, which a title may precede."""

import csv
import re
import statistics
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

SEPARATORS = "\t,;|"
NO_SEPARATOR = "\x1f"

# A file's first lines that are not blank, each with its number.
FirstLines = Sequence[tuple[int, str]]


class Header(NamedTuple):
    first_line: int
    last_line: int
    separator: str
    columns: list[str]


def column_key(name: str) -> str:
    """Reduces a name to what tells columns apart: not its spaces, letter case or underscores."""
    return re.sub(r"[\W_]+", "", name.casefold()) or name.strip()


def find_header(head: FirstLines, expected: Collection[str], names: Sequence[str] = ()) -> Header:
    """Finds the row with the most `expected` names, among those that only a title precedes.

    A file without a header needs its columns' `names`.
    """
    readings = [list(_records(head, separator)) for separator in SEPARATORS]
    return choose_header(readings, expected, names)


def choose_header(
    readings: Sequence[list[Header]], expected: Collection[str], names: Sequence[str]
) -> Header:
    """Chooses the header among the first rows, as each possible separator divides them."""
    keys = set(map(column_key, expected))
    own_keys = keys.intersection(map(column_key, names))
    if names and not any(num_known(records[0], own_keys) for records in readings):
        best = max(readings, key=lambda rows: sum(len(row.columns) == len(names) for row in rows))
        return Header(0, 0, best[0].separator if len(names) > 1 else NO_SEPARATOR, list(names))

    candidates = [
        (record, records[index + 1 :])
        for records in readings
        for index, record in enumerate(records)
        if index == 0 or _may_follow_a_title(records, index, keys)
    ]

    def merit(candidate: tuple[Header, list[Header]]) -> tuple[int, int, int]:
        header, _ = candidate
        return num_known(header, keys), _num_filled(header), -header.first_line

    header, below = max(candidates, key=merit)
    if len(header.columns) == 1:
        return header._replace(separator=NO_SEPARATOR)
    # A last column without a name counts only if rows fill it.
    widths = list(map(_width, below)) or [0]
    # If only a few do, a comma in their texts may have split them, and they are bad rows.
    width = statistics.median_high(widths) if header.separator in (",", ";") else max(widths)
    return header._replace(columns=header.columns[: max(_width(header), width)])


def _records(head: FirstLines, separator: str) -> Iterator[Header]:
    texts = (text.replace("\r", " ") + "\n" for _, text in head)
    reader = csv.reader(texts, delimiter=separator, skipinitialspace=True)
    start = 0
    try:
        for cells in reader:
            yield Header(head[start][0], head[reader.line_num - 1][0], separator, cells)
            start = reader.line_num
    except csv.Error:  # With the wrong separator, a quoted line break is not quoted.
        yield Header(head[start][0], head[start][0], separator, [head[start][1]])


def _may_follow_a_title(records: list[Header], index: int, keys: set[str]) -> bool:
    """Tells a header below a title from a row whose cell reads like a column's name."""
    above, header, below = records[:index], records[index], records[index + 1 :]
    if not below or 2 * sum(len(row.columns) == len(header.columns) for row in below) < len(below):
        return False

    def is_like_it(row: Header) -> bool:
        return _num_filled(row) > _num_filled(header) / 2

    if not num_known(header, keys) and 2 * sum(map(is_like_it, below)) < len(below):
        return False  # It is a row that spilled over into more cells than the others have.
    like_rows = list(filter(is_like_it, above))
    if any(num_known(row, keys) for row in like_rows):
        return False
    is_set_apart = header.first_line > above[-1].last_line + 1 or not _num_filled(above[-1])
    return not like_rows or num_known(header, keys) >= (1 if is_set_apart else 2)


def num_known(row: Header, keys: set[str]) -> int:
    return len(keys.intersection(map(column_key, row.columns)))


def _num_filled(row: Header) -> int:
    return sum(bool(cell.strip()) for cell in row.columns)


def _width(row: Header) -> int:
    return max((place for place, cell in enumerate(row.columns, 1) if cell.strip()), default=1)
