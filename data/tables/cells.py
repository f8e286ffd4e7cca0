"""The cells that every format of table is read into, and the lists and numbers in them."""

import ast
import contextlib
import json
import math
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from core.errors import InputError

# In place of a label, as SNLI and MNLI mark a row that has none.
UNLABELLED = "-"
MARKS = {"point": ".", "comma": ","}

_SPELLINGS = {
    mark: re.compile(
        rf"[-+]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[ \xa0\u202f'{other}]\d{{3}})+)(?:[{mark}]\d*)?"
        rf"|[{mark}]\d+)(?:[eE][-+]?\d+)?"
    )
    for mark, other in (".,", ",.")
}
_ITEM = re.compile(
    r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|-?\d++(?:\.\d*+)?+(?:e[-+]\d++)?+|True|False"""
)
_FLAT_LIST = re.compile(rf"\[\s*+(?:(?:{_ITEM.pattern})[,\s]*+)*+\]")
# Python's parser takes a hundred times the memory of its input.
_MAX_LITERAL_LENGTH = 1_000_000

# A row's first line in the file, and its cells. Where there are no lines, rows count from 1.
Row = tuple[int, list[str]]


class Contents(NamedTuple):
    columns: list[str]
    read: Callable[[], Iterator[Row]]


def as_cell(value: Any) -> str:
    """Writes a value as a cell: lists and objects as JSON, and pandas' NaN as empty."""
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, list | dict | int | float):
        return json.dumps(value, ensure_ascii=False, default=as_cell)
    return str(value)


def is_filled(numbered_line: tuple[int, str]) -> bool:
    return bool(numbered_line[1].strip())


def parse_list(cell: str) -> list[Any] | None:
    """Returns the list in a cell, as JSON, pandas or NumPy write one, or None."""
    cell = cell.strip()
    if not (cell.startswith("[") and cell.endswith("]")):
        return None
    with contextlib.suppress(ValueError, RecursionError):
        return list(json.loads(cell))
    with contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        if _FLAT_LIST.fullmatch(cell):  # NumPy prints ['a' 'b'], which Python reads as ['ab'].
            return list(map(ast.literal_eval, _ITEM.findall(cell)))
        if len(cell) <= _MAX_LITERAL_LENGTH and isinstance(items := ast.literal_eval(cell), list):
            return items
    return None


def parse_words(cell: str) -> list[str]:
    """Returns the items of a list, or else what spaces separate."""
    items = parse_list(cell)
    if items is None:
        return cell.split()
    if not all(isinstance(item, str | int | float) for item in items):
        raise InputError(f"{cell!r:.60} is not a list of words or of tags.")
    return list(map(str, items))


def is_nested(items: list[Any] | None) -> bool:
    """Tells a list of lists or objects, such as spans, from one of words or tags."""
    return any(isinstance(item, list | tuple | dict) for item in items or ())


def parse_number(cell: str, mark: str) -> float | None:
    """Returns the cell's value, or None. Thousands may be grouped, and 12% is 0.12."""
    text = cell.strip().replace("\u2212", "-").replace("．", ".")
    digits = text.removesuffix("%").rstrip()
    if not _SPELLINGS[mark].fullmatch(digits):
        return None
    value = float(re.sub(rf"[^-+\deE{mark}]", "", digits).replace(mark, "."))
    return value / (100 if text.endswith("%") else 1) if math.isfinite(value) else None


def is_number(cell: str) -> bool:
    return any(parse_number(cell, mark) is not None for mark in _SPELLINGS)


def decimal_mark(cells: Iterable[str], separator: str | None) -> tuple[str, str | None]:
    """Returns the cells' decimal mark and, if none shows it, a cell that is ambiguous."""
    votes = dict.fromkeys(_SPELLINGS, 0)
    ambiguous = []
    for cell in cells:
        point, comma = parse_number(cell, "."), parse_number(cell, ",")
        if (point is None) != (comma is None):
            votes["." if comma is None else ","] += 1
        elif point != comma:
            ambiguous.append(cell)
    if any(votes.values()):
        return max(votes, key=votes.__getitem__), None
    # A program that separates fields with semicolons does so because it has decimal commas.
    usual, other = ",." if separator == ";" else ".,"
    return usual, next((cell for cell in ambiguous if other in cell), None)
