"""Tables as people save them: CSV with any separator, JSON, workbooks, Parquet and the like."""

import bisect
import csv
import dataclasses
import functools
import itertools
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from core import filesystem
from core.errors import BadRows, InputError, listing, log
from core.files import require_file
from core.text import MAX_LINE_LENGTH, TextFile
from data.tables.cells import UNLABELLED, Row, as_cell, is_filled
from data.tables.header import FirstLines, Header, choose_header, column_key, find_header
from data.tables.json_rows import json_contents
from data.tables.label_folders import folder_contents
from data.tables.labelled_lines import labelled_lines
from data.tables.quoting import row_reader
from data.tables.workbook import Sheet, read_sheets

_LINES_SEARCHED_FOR_HEADER = 30
_TABLE_NAME = re.compile(r"\.[ct]sv(\.gz)?$", re.IGNORECASE)
_WORKBOOK_STARTS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_PARQUET_START = b"PAR1\x15"
_JSON_NAME = re.compile(r"\.(nd)?jsonl?(\.gz)?$", re.IGNORECASE)
_JSON_START = re.compile(r'\s*(\{\s*("|\}|$)|\[\s*(\{|$))')


class ColumnRole(NamedTuple):
    """What a column is for, and how it is found."""

    # The surest first.
    usual_names: Sequence[str]
    # The flag that names it, if there is one.
    flag: str | None = None
    # For the error where it is missing: what the file should look like.
    layout: str = ""


@dataclasses.dataclass(frozen=True)
class Table:
    path: str
    columns: list[str]
    # The rows as they stand in the file. See `rows`.
    read: Callable[[], Iterator[Row]]
    # Only CSV and TSV have one.
    separator: str | None = None
    has_header: bool = True
    # By column, the labels that the file lists, in order. Its cells hold these, not their numbers.
    stored_labels: Mapping[int, tuple[str, ...]] = dataclasses.field(default_factory=dict)

    def find(self, names: Iterable[str]) -> int | None:
        """The index of the first of these names that is a column."""
        keys = [column_key(column) for column in self.columns]
        for name in names:
            if keys.count(key := column_key(name)) > 1:
                if self.columns.count(name) == 1:
                    return self.columns.index(name)
                raise InputError(f"{self.path} has several columns named {name!r}. Rename one.")
            if key in keys:
                return keys.index(key)
        return None

    def column(
        self, role: ColumnRole, explicit: str | None = None, learned: str | None = None
    ) -> int | None:
        """Finds the column with this role, if there is one.

        `explicit` is the flag's value, a name or a number from 1, and must be there. Without it,
        the name `learned` from the training file comes before the usual ones.
        """
        if not explicit:
            return self.find(filter(None, (learned, *role.usual_names)))
        if (index := self.find([explicit])) is not None:
            return index
        if explicit.isdecimal() and 1 <= int(explicit) <= len(self.columns):
            return int(explicit) - 1
        raise self._missing_role(role, explicit)

    def require(
        self, role: ColumnRole, explicit: str | None = None, learned: str | None = None
    ) -> int:
        """As `column`, but a table without one is an InputError."""
        if (index := self.column(role, explicit, learned)) is None:
            raise self._missing_role(role, learned or role.usual_names[0])
        return index

    def _missing_role(self, role: ColumnRole, name: str) -> InputError:
        way_out = f"Name it with --{role.flag}. " if role.flag else ""
        return self.missing(repr(name), (way_out + role.layout).strip())

    def describe(self, columns: Iterable[int]) -> str:
        """Lists these columns' names, for a message."""
        return listing(repr(self.columns[column].strip()) for column in columns)

    def row_number(self, line: int) -> int:
        """Returns the number that a spreadsheet shows for the row that starts on this line."""
        return line - bisect.bisect_left(self._breaks_in_cells, line)

    @functools.cached_property
    def _breaks_in_cells(self) -> list[int]:
        """For each line break within a cell, the first line of its row."""
        if self.separator is None:
            return []
        rows = itertools.chain([(0, self.columns)], self.read())
        return [line for line, cells in rows for _ in range("".join(cells).count("\n"))]

    def distinct_names(self) -> list[str]:
        """A column with no name of its own is named by its place, or its cells would be lost."""
        names: dict[str, None] = {}
        for place, name in enumerate(map(str.strip, self.columns), 1):
            while not name or name in names:
                name = f"{name or 'column'}_{place}"
            names[name] = None
        return list(names)

    def missing(self, what: str, way_out: str) -> InputError:
        found = listing(map(repr, (column[:30] for column in self.columns)), 12)
        return InputError(f"{self.path} has no column {what}. Its columns are {found}.\n{way_out}")

    def rows(self, bad_rows: BadRows) -> Iterator[Row]:
        """The rows that hold anything, each with a cell for every column."""
        width = len(self.columns)
        for line, cells in self.read():
            # Files joined with `cat` repeat their header.
            if not any(map(str.strip, cells)) or (width > 1 and cells[:width] == self.columns):
                continue
            if len(cells) < width or any(map(str.strip, cells[width:])):
                bad_rows.report(line, f"the row has {len(cells)} fields, and the header {width}.")
            else:
                yield line, cells[:width]


def is_table(path: str) -> bool:
    """Whether the file is named as CSV or TSV, or is a workbook or Parquet. See also `is_json`."""
    return is_binary_table(path) or bool(_TABLE_NAME.search(path))


def is_binary_table(path: str) -> bool:
    return _first_bytes(path).startswith((*_WORKBOOK_STARTS, _PARQUET_START))


def _first_bytes(path: str) -> bytes:
    with filesystem.opened(require_file(path), "rb") as file:
        return bytes(file.read(8))


def is_json_name(path: str) -> bool:
    return bool(_JSON_NAME.search(path))


def is_json(path: str, first_line: str) -> bool:
    return bool(is_json_name(path) or _JSON_START.match(first_line))


def first_lines(file: TextFile) -> FirstLines:
    filled = filter(is_filled, enumerate(file.lines(), 1))
    return list(itertools.islice(filled, _LINES_SEARCHED_FOR_HEADER))


def open_table(file: TextFile, expected: Collection[str], names: Sequence[str] = ()) -> Table:
    """`expected` names help to find the header. A file without one needs its columns' `names`."""
    path = file.path
    if filesystem.isdir(path):
        return Table(path, *folder_contents(file))
    start = _first_bytes(path)
    if start.startswith(_WORKBOOK_STARTS):
        return _open_workbook(file, expected, names)
    if start.startswith(_PARQUET_START):
        return _open_parquet(path)
    head = first_lines(file)
    if not head:
        raise InputError(f"{path} is empty.")
    if is_json(path, head[0][1]):
        return Table(path, *json_contents(file, head[0][1], expected))
    if not names and (contents := labelled_lines(file, head)):
        return Table(path, *contents)
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_LENGTH))
    first_line, last_line, separator, columns = find_header(head, expected, names)
    if first_line > head[0][0]:
        log.info(
            "%s: the header is on line %d, and what is above it is left out.", path, first_line
        )
    read = row_reader(file, last_line, separator, len(columns))
    return Table(path, columns, read, separator, has_header=last_line > 0)


def _open_workbook(file: TextFile, expected: Collection[str], names: Sequence[str]) -> Table:
    sheets = read_sheets(file.path, file.sheet)
    tables = {name: _sheet_table(file, rows, expected, names) for name, rows in sheets.items()}
    keys = set(map(column_key, expected))
    fitting = [name for name in tables if keys.intersection(map(column_key, tables[name].columns))]
    name, *rivals = fitting or tables
    if rivals:
        raise InputError(
            f"{file}: the sheets {listing(map(repr, [name, *rivals]))} could each be the table.\n"
            "Name one with --sheet."
        )
    if len(tables) > 1:
        log.info("%s: reading the sheet %r. See --sheet.", file, name)
    return tables[name]


def _sheet_table(
    file: TextFile, rows: Sheet, expected: Collection[str], names: Sequence[str]
) -> Table:
    head = [Header(line, line, "", cells) for line, cells in rows[:_LINES_SEARCHED_FOR_HEADER]]
    header = choose_header([head], expected, names)
    below = [row for row in rows if row[0] > header.last_line]
    return Table(file.path, header.columns, lambda: iter(below), has_header=header.last_line > 0)


def _open_parquet(path: str) -> Table:
    from data.tables import parquet  # Arrow is slow to import.

    columns = parquet.read_columns(path)

    def rows() -> Iterator[Row]:
        for number, record in enumerate(parquet.read_records(path), 1):
            yield number, [as_cell(_named(record[name], columns[name])) for name in columns]

    stored = {index: labels for index, labels in enumerate(columns.values()) if labels}
    return Table(path, list(columns), rows, stored_labels=stored)


def _named(value: Any, labels: tuple[str, ...]) -> Any:
    """The names of numbered labels. Hugging Face has -1 for none."""
    if labels and isinstance(value, list):
        return [_named(item, labels) for item in value]
    if labels and isinstance(value, int) and value < len(labels):
        none = "" if UNLABELLED in labels else UNLABELLED
        return labels[value] if value >= 0 else none
    return value
