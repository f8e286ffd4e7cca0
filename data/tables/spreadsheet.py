"""Writing a CSV file that a spreadsheet opens as it was meant."""

import codecs
import csv
import io
import itertools
import re
from collections.abc import Iterable, Sequence

from core.files import write_bytes

_FORMULA_START = re.compile(r"\s*[-=+@＝＋－＠]|[\t\r]")
_NEGATIVE_NUMBER = re.compile(r"-\d+([.,]\d+)?([eE][-+]?\d+)?%?")


def as_text(cell: str) -> str:
    """An apostrophe keeps a spreadsheet from running the cell as a formula."""
    is_formula = _FORMULA_START.match(cell) and not _NEGATIVE_NUMBER.fullmatch(cell)
    return f"'{cell}" if is_formula else cell


def write_csv(path: str, rows: Iterable[Sequence[str]], separator: str = ",") -> None:
    def encoded(row: Sequence[str]) -> bytes:
        line = io.StringIO()
        # All in quotes, since a spreadsheet that splits at the other separator would otherwise
        # find the start of a formula inside a text.
        csv.writer(line, delimiter=separator, quoting=csv.QUOTE_ALL).writerow(map(as_text, row))
        return line.getvalue().encode(errors="replace")

    # Without the mark, Excel reads the file in a legacy encoding.
    write_bytes(path, itertools.chain([codecs.BOM_UTF8], map(encoded, rows)))
