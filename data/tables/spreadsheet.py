"""Writing a CSV file that a spreadsheet opens as it was meant."""

import codecs
import csv
import re
from collections.abc import Iterable, Sequence

from core import filesystem
from core.files import replacing

_FORMULA_START = re.compile(r"\s*[-=+@＝＋－＠]|[\t\r]")
_NEGATIVE_NUMBER = re.compile(r"-\d+([.,]\d+)?([eE][-+]?\d+)?%?")


def escape_formula(cell: str) -> str:
    """Puts an apostrophe before a cell that a spreadsheet would run as a formula."""
    is_formula = _FORMULA_START.match(cell) and not _NEGATIVE_NUMBER.fullmatch(cell)
    return f"'{cell}" if is_formula else cell


def write_csv(path: str, rows: Iterable[Sequence[str]], separator: str = ",") -> None:
    with replacing(path) as temporary, filesystem.opened(temporary, "wb") as file:
        # Without the byte-order mark, Excel reads the file in a legacy encoding.
        stream = codecs.getwriter("utf-8-sig")(file, "replace")
        # All in quotes, since a spreadsheet that splits at the other separator would otherwise
        # find the start of a formula inside a text.
        writer = csv.writer(stream, delimiter=separator, quoting=csv.QUOTE_ALL)
        writer.writerows(map(escape_formula, row) for row in rows)
