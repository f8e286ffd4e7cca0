"""Tables as people save them: CSV with any separator, TSV, and JSON Lines."""

import csv
import dataclasses
import itertools
import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any

from data.errors import BadRows, InputError, listing, log
from data.text import MAX_LINE_LENGTH, parse_json, read_lines

_SEPARATORS = "\t,;|"
_NO_SEPARATOR = "\x1f"
_LINES_SEARCHED_FOR_HEADER = 30
_JSON_NAME = re.compile(r"\.(nd)?jsonl?(\.gz)?$", re.IGNORECASE)
_JSON_START = re.compile(r'\s*(\{\s*("|\}|$)|\[\s*(\{|$))')
_WHOLLY_QUOTED = re.compile(r' *"((?:[^"]|"")*)" *')

# A row's first line in the file, and its cells.
Row = tuple[int, list[str]]


def column_key(name: str) -> str:
    """Stray spaces, letter case and the choice of word joiner do not tell columns apart."""
    return re.sub(r"[\W_]+", "", name.casefold()) or name.strip()


@dataclasses.dataclass(frozen=True)
class Table:
    path: str
    columns: list[str]
    # None for JSON Lines.
    separator: str | None
    _read: Callable[[], Iterator[Row]]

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


def is_json(path: str, first_line: str) -> bool:
    return bool(_JSON_NAME.search(path) or _JSON_START.match(first_line))


def open_table(path: str, expected: Collection[str], names: Sequence[str] = ()) -> Table:
    """The header is the early line with the most `expected` names, so a title may precede it.

    A file without a header needs its columns' `names`.
    """
    filled = filter(_is_filled, enumerate(read_lines(path), 1))
    head = list(itertools.islice(filled, _LINES_SEARCHED_FOR_HEADER))
    if not head:
        raise InputError(f"{path} is empty.")
    if is_json(path, head[0][1]):
        return _open_json(path, is_array=head[0][1].lstrip().startswith("["))
    if names:
        fits = {s: sum(len(_split(text, s)) == len(names) for _, text in head) for s in _SEPARATORS}
        separator = max(fits, key=fits.__getitem__) if len(names) > 1 else _NO_SEPARATOR
        return Table(path, list(names), separator, _row_reader(path, 0, separator, len(names)))
    keys = set(map(column_key, expected))
    headers = [
        (line, separator, _without_empty_end(_split(text, separator)))
        for line, text in head
        for separator in _SEPARATORS
    ]

    def merit(header: tuple[int, str, list[str]]) -> tuple[int, bool, int, int]:
        line, _, cells = header
        known = len(keys.intersection(map(column_key, cells)))
        return known, len(cells) > 1 and not known, -line, len(cells)

    header_line, separator, columns = max(headers, key=merit)
    if len(columns) == 1 and separator not in dict(head)[header_line]:
        text = dict(head)[header_line]
        separator = next((each for each in _SEPARATORS if each in text), _NO_SEPARATOR)
    # A last column without a name counts if rows fill it.
    below = (
        _without_empty_end(_split(text, separator)) for line, text in head if line > header_line
    )
    unnamed = _split(dict(head)[header_line], separator)[
        len(columns) : max(map(len, below), default=0)
    ]
    columns += unnamed
    if header_line > head[0][0]:
        log.info(
            "%s: the header is on line %d, and what is above it is left out.", path, header_line
        )
    return Table(path, columns, separator, _row_reader(path, header_line, separator, len(columns)))


def _split(line: str, separator: str) -> list[str]:
    text = line[:10_000].replace("\r", " ")
    return next(csv.reader([text], delimiter=separator, skipinitialspace=True))


def _is_filled(numbered_line: tuple[int, str]) -> bool:
    return bool(numbered_line[1].strip())


def _without_empty_end(cells: list[str]) -> list[str]:
    while len(cells) > 1 and not cells[-1].strip():
        cells.pop()
    return cells


def _row_reader(
    path: str, header_line: int, separator: str, width: int
) -> Callable[[], Iterator[Row]]:
    def lines() -> Iterator[tuple[int, str]]:
        return itertools.islice(enumerate(read_lines(path), 1), header_line, None)

    def plain_rows() -> Iterator[Row]:
        return ((line, text.split(separator)) for line, text in filter(_is_filled, lines()))

    # A program's TSV has no quoting, so a text there may open with a quote and never close it.
    # A spreadsheet's TSV has. The file is a program's if that reading fits and the other may not.
    if separator in ("\t", _NO_SEPARATOR):
        fits, has_stray_quote = True, False
        for _, cells in plain_rows():
            fits &= len(cells) >= width and not any(map(str.strip, cells[width:]))
            has_stray_quote |= any(
                c.startswith('"') and not _WHOLLY_QUOTED.fullmatch(c) for c in cells
            )
        # With one column any line fits, so there a text over several lines gets its chance.
        if has_stray_quote and (
            (fits and width > 1) or not _parses(_quoted_rows(path, lines(), separator))
        ):
            return plain_rows
    return lambda: _quoted_rows(path, lines(), separator)


def _parses(rows: Iterator[Row]) -> bool:
    try:
        return all(True for _ in rows)
    except InputError:
        return False


def _quoted_rows(path: str, lines: Iterator[tuple[int, str]], separator: str) -> Iterator[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_LENGTH))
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


def _open_json(path: str, is_array: bool) -> Table:
    def objects() -> Iterator[tuple[int, dict[str, Any]]]:
        values: Iterable[tuple[int, Any]]
        if is_array:  # Its entries have no lines of their own, so they are counted instead.
            values = enumerate(parse_json("\n".join(read_lines(path)), path), 1)
        else:
            lines = filter(_is_filled, enumerate(read_lines(path), 1))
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
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
