"""What every format of table is read into: numbered rows of text."""

import json
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

# In place of a label, as SNLI and MNLI mark a row that has none.
UNLABELLED = "-"

# A row's first line in the file, and its cells. Where there are no lines, rows count from 1.
Row = tuple[int, list[str]]


class Contents(NamedTuple):
    columns: list[str]
    read: Callable[[], Iterator[Row]]


def as_cell(value: Any) -> str:
    """Lists and objects become JSON. NaN is how pandas says that a cell is empty."""
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, list | dict | int | float):
        return json.dumps(value, ensure_ascii=False, default=as_cell)
    return str(value)


def is_filled(numbered_line: tuple[int, str]) -> bool:
    return bool(numbered_line[1].strip())
