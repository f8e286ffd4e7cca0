"""Checking the numbers, switches, paths and lists that a program hands to the public API."""

import contextlib
import math
import numbers
import os
from collections.abc import Callable, Iterable
from typing import Any

from core.errors import InputError


def wrong_argument(name: str, wanted: str, value: object) -> InputError:
    return InputError(f"{name} must be {wanted}, not {value!r:.60}.")


def as_count(value: object, name: str) -> int:
    if not isinstance(value, numbers.Integral) or int(value) < 1:
        raise wrong_argument(name, "a whole number, at least 1", value)
    return int(value)


def as_number(value: Any, name: str) -> float:
    with contextlib.suppress(TypeError, OverflowError):
        if not math.isnan(value):
            return float(value)
    raise wrong_argument(name, "a number", value)


def as_switch(value: object, name: str) -> bool:
    """The string "false" would count as true."""
    if value not in (True, False):
        raise wrong_argument(name, "True or False", value)
    return bool(value)


def as_path(value: object, name: str) -> str:
    if not isinstance(value, str | os.PathLike):
        raise wrong_argument(name, "a string or a path", value)
    return os.fspath(value)


def as_items(values: Any, name: str, wanted: str, is_right: Callable[[Any], bool]) -> list[Any]:
    """`wanted` is the items' kind, in the plural. A string would pass for a list of letters."""
    if isinstance(values, Iterable) and not isinstance(values, str):
        items = list(values)
        if all(map(is_right, items)):
            return items
    raise wrong_argument(name, f"a list of {wanted}", values)
