"""Tables as people save them: CSV with any separator, JSON, workbooks, Parquet and the like."""

import bisect
import csv
import dataclasses
import functools
import itertools
import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

from core import filesystem
from core.errors import BadRows, InputError, listing, log
from core.files import require_file
from core.text import MAX_LINE_LENGTH, TextFile
from data.tables.cells import Row, is_filled, is_number
from data.tables.header import FirstLines, Header, choose_header, column_key, find_header, num_known
from data.tables.json_rows import json_contents
from data.tables.labelled_texts import folder_contents, labelled_lines
from data.tables.quoting import delimited_contents
from data.tables.workbook import read_sheets
from data.tables.workbook_process import UNCOMPUTED

_LINES_SEARCHED_FOR_HEADER = 30
_MAX_LABEL_LENGTH = 40
_WORKBOOK_STARTS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_PARQUET_START = b"PAR1\x15"
_SPARK_PART = re.compile(r"part-.*\.parquet")
_CSV_NAME = re.compile(r"\.[ct]sv(\.gz)?$", re.IGNORECASE)
JSON_NAME = re.compile(r"\.(nd)?jsonl?(\.gz)?$", re.IGNORECASE)
# A text, or a CoNLL file's first word, may start with a bracket too.
_JSON_START = re.compile(r'\{\s*["}]|\[\s*\{|\[\r?\n\s*["\[]')
_STRAY_QUOTE = (
    "a quote opens a text that takes in the next lines, which are whole rows themselves. Put a "
    "text with a quote in quotes, and double its own. If it is one text, save the file as .xlsx."
)

Format = Literal["folder", "workbook", "parquet", "json", "csv", "text", "empty"]
BINARY_FORMATS = ("workbook", "parquet")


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
        """Returns the index of the first of these names that is a column."""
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
        """Finds the column as `column` does. A table without one is an InputError."""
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
        """The first line of its row, for each line break within a cell."""
        if self.separator is None:
            return []
        rows = itertools.chain([(0, self.columns)], self.read())
        return [line for line, cells in rows for _ in range("".join(cells).count("\n"))]

    def distinct_names(self) -> list[str]:
        """Names each column differently: by its place, where it has no name of its own."""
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
        """Yields the rows that hold anything, each with a cell for every column."""
        for line, cells, fault in self.checked_rows():
            if fault:
                bad_rows.report(line, fault)
            else:
                yield line, cells

    def checked_rows(self) -> Iterator[tuple[int, list[str], str | None]]:
        """Yields the rows and the malformed ones too, each with what is wrong with it, if any."""
        width = len(self.columns)
        header = "the header" if self.has_header else "--column_names"
        for line, cells in self.read():
            # Files joined with `cat` repeat their header.
            if not any(map(str.strip, cells)) or (width > 1 and cells[:width] == self.columns):
                continue
            fault = None
            if len(cells) < width or any(map(str.strip, cells[width:])):
                fault = f"the row has {len(cells)} fields, and {header} {width}."
                if self.separator and len(cells) > width:
                    fault += f" A text with {self.separator!r} needs quotes, and a column a name."
            elif self._swallows_rows(cells):
                fault = _STRAY_QUOTE
            yield line, cells[:width], fault

    def _swallows_rows(self, cells: list[str]) -> bool:
        """Tells a quoted text whose lines are whole rows, with labels or numbers like others'."""
        if self.separator is None or "\n" not in (joined := self.separator.join(cells)):
            return False
        inner = [line.split(self.separator) for line in joined.split("\n") if line.strip()]
        if len(inner) < 2 or any(len(row) != len(cells) for row in inner):
            return False
        if len(cells) == 1:  # Any line is a whole row. Without a header, it is hardly a CSV file.
            return not self.has_header
        return any(
            2 * sum(_as_label(row[column]) in labels for row in inner) > len(inner)
            for column, labels in self._labels_by_column.items()
            if "\n" not in cells[column]
        )

    @functools.cached_property
    def _labels_by_column(self) -> dict[int, set[str]]:
        found: dict[int, set[str]] = {column: set() for column in range(len(self.columns))}
        for _, cells in self.read():
            for labels, cell in zip(found.values(), cells, strict=False):
                if 0 < len(cell.strip()) <= _MAX_LABEL_LENGTH:
                    labels.add(_as_label(cell))
        return found


def _as_label(cell: str) -> str:
    """Makes all numbers alike, since ids and scores do not recur."""
    return "0" if is_number(cell) else cell.strip()


def detect_format(file: TextFile) -> Format:
    """Tells a file's format from its first bytes and its name. "text" is any other lines."""
    if filesystem.isdir(file.path):
        return "folder"
    with filesystem.opened(require_file(file.path), "rb") as opened:
        magic = bytes(opened.read(8))
    if magic.startswith(_WORKBOOK_STARTS):
        return "workbook"
    if magic.startswith(_PARQUET_START):
        return "parquet"
    if not (start := file.start()):
        return "empty"
    if JSON_NAME.search(file.path) or _JSON_START.match(start):
        return "json"
    return "csv" if _CSV_NAME.search(file.path) else "text"


def first_lines(file: TextFile) -> FirstLines:
    filled = filter(is_filled, enumerate(file.lines(), 1))
    return list(itertools.islice(filled, _LINES_SEARCHED_FOR_HEADER))


def open_table(file: TextFile, expected: Collection[str], names: Sequence[str] = ()) -> Table:
    """Opens a table in any format.

    `expected` names help to find the header. A file without one needs its columns' `names`.
    """
    path, kind = file.path, detect_format(file)
    if kind == "folder":
        parts = sorted(filter(_SPARK_PART.fullmatch, filesystem.listdir(path)))
        if not parts:
            return Table(path, *folder_contents(file))
        return _open_parquet(path, [os.path.join(path, part) for part in parts])
    if kind == "workbook":
        return _open_workbook(file, expected, names)
    if kind == "parquet":
        return _open_parquet(path, [path])
    if not (head := first_lines(file)):
        raise InputError(f"{path} is empty.")
    if kind == "json":
        return Table(path, *json_contents(file, head[0][1], expected))
    if not names and (contents := labelled_lines(file, head)):
        return Table(path, *contents)
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_LENGTH))
    header = find_header(head, expected, names)
    if (line := header.first_line) > head[0][0]:
        log.info("%s: the header is on line %d, and what is above it is left out.", path, line)
    return Table(path, *delimited_contents(file, header), header.separator, header.last_line > 0)


def _open_workbook(file: TextFile, expected: Collection[str], names: Sequence[str]) -> Table:
    sheets, headers = read_sheets(file.path, file.sheet), {}
    for name, rows in sheets.items():
        head = [Header(line, line, "", cells) for line, cells in rows[:_LINES_SEARCHED_FOR_HEADER]]
        headers[name] = choose_header([head], expected, names)
    keys = set(map(column_key, expected))
    name, *rivals = [name for name in sheets if num_known(headers[name], keys)] or sheets
    if rivals:
        raise InputError(
            f"{file}: the sheets {listing(map(repr, [name, *rivals]))} could each be the table.\n"
            "Name one with --sheet."
        )
    if len(sheets) > 1:
        log.info("%s: reading the sheet %r. See --sheet.", file, name)
    header = headers[name]
    below = [row for row in sheets[name] if row[0] > header.last_line]
    if uncomputed := [number for number, cells in below if UNCOMPUTED in cells]:
        raise InputError(
            f"{file}, row {uncomputed[0]}: a formula has no value, as no spreadsheet has computed "
            "it.\nRecalculate the file in a spreadsheet and save it, or write values in its place."
        )
    return Table(file.path, header.columns, lambda: iter(below), has_header=header.last_line > 0)


def _open_parquet(path: str, parts: Sequence[str]) -> Table:
    from data.tables import parquet  # Arrow is slow to import.

    columns, *others = map(parquet.read_columns, parts)
    if any(other != columns for other in others):
        raise InputError(f"{path}: its parts have different columns. Name them as a list of files.")

    def rows() -> Iterator[Row]:
        return enumerate((row for part in parts for row in parquet.read_cells(part, columns)), 1)

    stored = {index: labels for index, labels in enumerate(columns.values()) if labels}
    return Table(path, list(columns), rows, stored_labels=stored)
