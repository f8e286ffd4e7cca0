"""Tables as people save them: CSV with any separator, TSV, JSON Lines, workbooks and Parquet."""

import csv
import dataclasses
import itertools
import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

from core import filesystem
from core.errors import BadRows, InputError, listing, log
from core.files import require_file
from core.json_text import parse_json
from core.text import MAX_LINE_LENGTH, TextFile
from data.tables.header import NO_SEPARATOR, Header, choose_header, column_key, find_header
from data.tables.workbook import Sheet, read_sheets

# In place of a label, as SNLI and MNLI mark a row that has none.
UNLABELLED = "-"

_LINES_SEARCHED_FOR_HEADER = 30
_TABLE_NAME = re.compile(r"\.[ct]sv(\.gz)?$", re.IGNORECASE)
_WORKBOOK_STARTS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_PARQUET_START = b"PAR1\x15"
_JSON_NAME = re.compile(r"\.(nd)?jsonl?(\.gz)?$", re.IGNORECASE)
_JSON_START = re.compile(r'\s*(\{\s*("|\}|$)|\[\s*(\{|$))')
_WHOLLY_QUOTED = re.compile(r' *"((?:[^"]|"")*)" *')

# A row's first line in the file, and its cells.
Row = tuple[int, list[str]]


@dataclasses.dataclass(frozen=True)
class Table:
    path: str
    columns: list[str]
    # None for JSON, workbooks and Parquet.
    separator: str | None
    _read: Callable[[], Iterator[Row]]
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

    def missing(self, what: str, way_out: str) -> InputError:
        found = listing(map(repr, (column[:30] for column in self.columns)), 12)
        return InputError(f"{self.path} has no column {what}. Its columns are {found}.\n{way_out}")

    def rows(self, bad_rows: BadRows) -> Iterator[Row]:
        """The rows that hold anything, each with a cell for every column."""
        width = len(self.columns)
        for line, cells in self._read():
            # Files joined with `cat` repeat their header.
            if not any(map(str.strip, cells)) or (width > 1 and cells[:width] == self.columns):
                continue
            if len(cells) < width or any(map(str.strip, cells[width:])):
                bad_rows.report(line, f"the row has {len(cells)} fields, and the header {width}.")
            else:
                yield line, cells[:width]


def is_table(path: str) -> bool:
    """Whether the file is named as CSV or TSV, or is a workbook or Parquet. See also `is_json`."""
    is_binary = _first_bytes(path).startswith((*_WORKBOOK_STARTS, _PARQUET_START))
    return is_binary or bool(_TABLE_NAME.search(path))


def _first_bytes(path: str) -> bytes:
    with filesystem.opened(require_file(path), "rb") as file:
        return bytes(file.read(8))


def is_json_name(path: str) -> bool:
    return bool(_JSON_NAME.search(path))


def is_json(path: str, first_line: str) -> bool:
    return bool(is_json_name(path) or _JSON_START.match(first_line))


def open_table(file: TextFile, expected: Collection[str], names: Sequence[str] = ()) -> Table:
    """`expected` names help to find the header. A file without one needs its columns' `names`."""
    path = file.path
    start = _first_bytes(path)
    if start.startswith(_WORKBOOK_STARTS):
        return _open_workbook(file, expected, names)
    if start.startswith(_PARQUET_START):
        return _open_parquet(path)
    filled = filter(_is_filled, enumerate(file.lines(), 1))
    head = list(itertools.islice(filled, _LINES_SEARCHED_FOR_HEADER))
    if not head:
        raise InputError(f"{path} is empty.")
    if is_json(path, head[0][1]):
        return _open_json(file, is_array=head[0][1].lstrip().startswith("["))
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_LENGTH))
    first_line, last_line, separator, columns = find_header(head, expected, names)
    if first_line > head[0][0]:
        log.info(
            "%s: the header is on line %d, and what is above it is left out.", path, first_line
        )
    return Table(path, columns, separator, _row_reader(file, last_line, separator, len(columns)))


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
    return Table(file.path, header.columns, None, lambda: iter(below))


def _open_parquet(path: str) -> Table:
    from data.tables import parquet  # Arrow is slow to import.

    columns = parquet.read_columns(path)

    def rows() -> Iterator[Row]:
        for number, record in enumerate(parquet.read_records(path), 1):
            yield number, [_cell(_named(record[name], columns[name])) for name in columns]

    stored = {index: labels for index, labels in enumerate(columns.values()) if labels}
    return Table(path, list(columns), None, rows, stored)


def _named(value: Any, labels: tuple[str, ...]) -> Any:
    """The names of numbered labels. Hugging Face has -1 for none."""
    if labels and isinstance(value, list):
        return [_named(item, labels) for item in value]
    if labels and isinstance(value, int) and value < len(labels):
        return labels[value] if value >= 0 else UNLABELLED
    return value


def _is_filled(numbered_line: tuple[int, str]) -> bool:
    return bool(numbered_line[1].strip())


def _row_reader(
    file: TextFile, header_line: int, separator: str, width: int
) -> Callable[[], Iterator[Row]]:
    def lines() -> Iterator[tuple[int, str]]:
        return itertools.islice(enumerate(file.lines(), 1), header_line, None)

    def plain_rows() -> Iterator[Row]:
        return ((line, text.split(separator)) for line, text in filter(_is_filled, lines()))

    def quoted_rows() -> Iterator[Row]:
        return _quoted_rows(file.path, lines(), separator)

    def fits(cells: list[str]) -> bool:
        return len(cells) >= width and not any(map(str.strip, cells[width:]))

    if separator not in ("\t", NO_SEPARATOR):
        return quoted_rows
    # A program's TSV has no quoting, so a text there may open with a quote and never close it.
    # A spreadsheet's has. The file is a program's if such a line and the next are whole rows.
    rows = itertools.pairwise(itertools.chain(plain_rows(), [(0, [""] * width)]))
    open_quotes = {
        line: fits(cells) and fits(following)
        for (line, cells), (_, following) in rows
        if any(cell.startswith('"') and not _WHOLLY_QUOTED.fullmatch(cell) for cell in cells)
    }
    if open_quotes and ((width > 1 and all(open_quotes.values())) or not _parses(quoted_rows())):
        return plain_rows
    if open_quotes and width == 1:  # Any line is a whole row, so both readings are possible.
        log.warning(
            "%s: a quoted text runs over several lines from line %s.", file, listing(open_quotes)
        )
    return quoted_rows


def _parses(rows: Iterator[Row]) -> bool:
    try:
        return all(True for _ in rows)
    except InputError:
        return False


def _quoted_rows(path: str, lines: Iterator[tuple[int, str]], separator: str) -> Iterator[Row]:
    numbers: list[int] = []

    def texts() -> Iterator[str]:
        quotes = 0
        for number, text in lines:
            quotes = text.count('"') + (quotes if numbers else 0)
            numbers.append(number)
            # Spaces after a row's last quote are stray, unless the field goes on in the next line.
            yield (text if quotes % 2 else text.rstrip(" ")).replace("\r", " ") + "\n"

    try:
        for cells in csv.reader(texts(), delimiter=separator, skipinitialspace=True, strict=True):
            yield numbers[0], cells
            numbers.clear()
    except csv.Error as error:
        raise InputError(
            f"{path}, line {numbers[0]}: a quoted field does not end as it should ({error}).\n"
            'Put the whole field in quotes, and write each quote inside it twice: "say ""hi"""'
        ) from error


def _open_json(file: TextFile, is_array: bool) -> Table:
    path = file.path

    def objects() -> Iterator[tuple[int, dict[str, Any]]]:
        values: Iterable[tuple[int, Any]]
        if is_array:  # Its entries have no lines of their own, so they are counted instead.
            values = enumerate(parse_json("\n".join(file.lines()), path), 1)
        else:
            lines = filter(_is_filled, enumerate(file.lines(), 1))
            values = ((line, parse_json(text, path, line)) for line, text in lines)
        for line, value in values:
            if not isinstance(value, dict):
                raise InputError(
                    f"{path}, line {line}: expected a JSON object, starting with '{{'."
                )
            yield line, value

    columns = list(dict.fromkeys(key for _, value in objects() for key in value))

    def rows() -> Iterator[Row]:
        return ((line, [_cell(value.get(key)) for key in columns]) for line, value in objects())

    return Table(path, columns, None, rows)


def _cell(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, list | dict | int | float):
        return json.dumps(value, ensure_ascii=False, default=_cell)
    return str(value)
