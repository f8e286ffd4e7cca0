"""The rows of a CSV or TSV file, whose quotes may or may not be quoting."""

import csv
import itertools
import re
from collections.abc import Callable, Iterator

from core.errors import InputError, listing, log
from core.text import TextFile
from data.tables.cells import Row, is_filled
from data.tables.header import NO_SEPARATOR

_WHOLLY_QUOTED = re.compile(r' *"((?:[^"]|"")*)" *')


def row_reader(
    file: TextFile, header_line: int, separator: str, width: int
) -> Callable[[], Iterator[Row]]:
    def lines() -> Iterator[tuple[int, str]]:
        return itertools.islice(enumerate(file.lines(), 1), header_line, None)

    def plain_rows() -> Iterator[Row]:
        return ((line, text.split(separator)) for line, text in filter(is_filled, lines()))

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
