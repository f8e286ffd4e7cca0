"""A list in a table's cell: as JSON, or as pandas and NumPy print one into a CSV file."""

import ast
import contextlib
import json
import re
from typing import Any

from core.errors import InputError

_ITEM = re.compile(
    r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|-?\d++(?:\.\d*+)?+(?:e[-+]\d++)?+|True|False"""
)
_FLAT_LIST = re.compile(rf"\[\s*+(?:(?:{_ITEM.pattern})[,\s]*+)*+\]")
# Python's parser takes a hundred times the memory of its input.
_MAX_LITERAL_LENGTH = 1_000_000


def parse_list(cell: str) -> list[Any] | None:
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
    """The items of a list, or else what spaces separate."""
    items = parse_list(cell)
    if items is None:
        return cell.split()
    if not all(isinstance(item, str | int | float) for item in items):
        raise InputError(f"{cell!r:.60} is not a list of words or of tags.")
    return list(map(str, items))


def is_nested(items: list[Any] | None) -> bool:
    """As a list of spans is, and one of words or tags is not."""
    return any(isinstance(item, list | tuple | dict) for item in items or ())
