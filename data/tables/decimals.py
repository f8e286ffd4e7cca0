"""Numbers as spreadsheets write them, with a decimal point or a decimal comma."""

import math
import re
from collections.abc import Iterable

MARKS = {"point": ".", "comma": ","}

_SPELLINGS = {
    mark: re.compile(
        rf"[-+]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[ \xa0\u202f'{other}]\d{{3}})+)(?:[{mark}]\d*)?"
        rf"|[{mark}]\d+)(?:[eE][-+]?\d+)?"
    )
    for mark, other in (".,", ",.")
}


def parse_number(cell: str, mark: str) -> float | None:
    """The cell's value, or None. Thousands may be grouped, and 12% is 0.12."""
    text = cell.strip().replace("\u2212", "-").replace("．", ".")
    digits = text.removesuffix("%").rstrip()
    if not _SPELLINGS[mark].fullmatch(digits):
        return None
    value = float(re.sub(rf"[^-+\deE{mark}]", "", digits).replace(mark, "."))
    return value / (100 if text.endswith("%") else 1) if math.isfinite(value) else None


def is_number(cell: str) -> bool:
    return any(parse_number(cell, mark) is not None for mark in _SPELLINGS)


def decimal_mark(cells: Iterable[str], separator: str | None) -> tuple[str, str | None]:
    """The mark that these cells use, and a cell that could mean two things if none shows it."""
    votes = dict.fromkeys(_SPELLINGS, 0)
    two_faced = []
    for cell in cells:
        point, comma = parse_number(cell, "."), parse_number(cell, ",")
        if (point is None) != (comma is None):
            votes["." if comma is None else ","] += 1
        elif point != comma:
            two_faced.append(cell)
    if any(votes.values()):
        return max(votes, key=votes.__getitem__), None
    # A program that separates fields with semicolons does so because it has decimal commas.
    usual, other = ",." if separator == ";" else ".,"
    return usual, next((cell for cell in two_faced if other in cell), None)
