"""The rows of a CSV or TSV file, whose quotes may or may not be quoting."""

import csv
import functools
import itertools
import re
from collections.abc import Iterator

from core.errors import InputError
from core.text import TextFile
from data.tables.cells import Contents, Row, is_filled
from data.tables.header import NO_SEPARATOR, Header

_WHOLLY_QUOTED = re.compile(r' *"((?:[^"]|"")*)" *')


def delimited_contents(file: TextFile, header: Header) -> Contents:
    """Reads the rows below the header, with double quotes, single ones or none."""
    separator, columns, width = header.separator, header.columns, len(header.columns)

    def lines() -> Iterator[tuple[int, str]]:
        return itertools.islice(enumerate(file.lines(), 1), header.last_line, None)

    def plain_rows() -> Iterator[Row]:
        return ((line, text.split(separator)) for line, text in filter(is_filled, lines()))

    def quoted_rows(quote: str = '"') -> Iterator[Row]:
        return _quoted_rows(file.path, lines(), separator, quote)

    def fits(cells: list[str]) -> bool:
        return len(cells) >= width and not any(map(str.strip, cells[width:]))

    def parses(quote: str, evenly: bool = True) -> bool:
        try:
            return all(fits(cells) or not evenly for _, cells in quoted_rows(quote) if cells)
        except InputError:
            return False

    if separator not in ("\t", NO_SEPARATOR):
        # Weka and databases write single quotes.
        has_single = any(f"{separator}'" in separator + text for _, text in lines())
        if has_single and (columns[0].startswith("'") or not parses('"')) and parses("'"):
            names = [name.strip("'") for name in columns]
            return Contents(names, functools.partial(quoted_rows, "'"))
        return Contents(columns, quoted_rows)
    # A program's TSV has no quoting, so a text there may open with a quote and never close it.
    # A spreadsheet's has. The file is a program's if such a line and the next are whole rows.
    rows = itertools.pairwise(itertools.chain(plain_rows(), [(0, [""] * width)]))
    open_quotes = [
        width > 1 and fits(cells) and fits(following)
        for (_, cells), (_, following) in rows
        if any(cell.startswith('"') and not _WHOLLY_QUOTED.fullmatch(cell) for cell in cells)
    ]
    is_plain = open_quotes and (all(open_quotes) or not parses('"', evenly=False))
    return Contents(columns, plain_rows if is_plain else quoted_rows)


def _quoted_rows(
    path: str, lines: Iterator[tuple[int, str]], separator: str, quote: str
) -> Iterator[Row]:
    numbers: list[int] = []

    def texts() -> Iterator[str]:
        quotes = 0
        for number, text in lines:
            quotes = text.count(quote) + (quotes if numbers else 0)
            numbers.append(number)
            # Spaces after a row's last quote are stray, unless the field goes on in the next line.
            yield (text if quotes % 2 else text.rstrip(" ")).replace("\r", " ") + "\n"

    try:
        for cells in csv.reader(
            texts(), delimiter=separator, quotechar=quote, skipinitialspace=True, strict=True
        ):
            yield numbers[0], cells
            numbers.clear()
    except csv.Error as error:
        raise InputError(
            f"{path}, line {numbers[0]}: a quoted field does not end as it should ({error}).\n"
            'Put the whole field in quotes, and write each quote inside it twice: "say ""hi"""'
        ) from error
