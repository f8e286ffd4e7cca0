"""Checking the arguments that a program hands to the public API."""

import contextlib
import math
import numbers
import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from core.errors import InputError

# A text, or a pair of texts.
Text = str | Sequence[str]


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
    """Takes only True and False, since the string "false" would count as true."""
    if value not in (True, False):
        raise wrong_argument(name, "True or False", value)
    return bool(value)


def as_path(value: object, name: str) -> str:
    if not isinstance(value, str | os.PathLike):
        raise wrong_argument(name, "a string or a path", value)
    return os.fspath(value)


def as_items(values: Any, name: str, wanted: str, is_right: Callable[[Any], bool]) -> list[Any]:
    """Returns a list of `wanted` items. A string is refused, not taken for its letters."""
    if isinstance(values, Iterable) and not isinstance(values, str):
        items = list(values)
        if all(map(is_right, items)):
            return items
    raise wrong_argument(name, f"a list of {wanted}", values)


def as_strings(texts: str | Iterable[str], name: str) -> list[str]:
    """Returns a list of strings. One string gives a list of one."""
    strings = as_list(texts, name)
    for index, text in enumerate(strings):
        if not isinstance(text, str):
            raise wrong_argument(f"{name}[{index}]", "a string", text)
    return strings


def as_texts(texts: str | Iterable[Text]) -> list[list[str]]:
    """Returns each text, or pair of texts, as a list."""
    items = as_list(texts, "texts")
    parts = [as_strings(item, f"texts[{index}]") for index, item in enumerate(items)]
    for index, each in enumerate(parts):
        if len(each) not in (1, 2):
            raise InputError(f"texts[{index}] must be a text or a pair, and has {len(each)} parts.")
    return parts


def side_by_side(
    first: str | Iterable[str], second: str | Iterable[str], names: tuple[str, str]
) -> list[tuple[str, str]]:
    """Zips two lists of one length. A lone string goes with each of the other list."""
    left, right = as_strings(first, names[0]), as_strings(second, names[1])
    if isinstance(first, str):
        left *= len(right)
    elif isinstance(second, str):
        right *= len(left)
    if len(left) != len(right):
        raise InputError(f"{names[0]} has {len(left)} texts, and {names[1]} has {len(right)}.")
    return list(zip(left, right, strict=True))


def as_list(texts: object, name: str) -> list[Any]:
    if isinstance(texts, str):
        return [texts]
    # Iterating over a dict or a data frame would give its keys, and over bytes, numbers.
    is_frame = hasattr(texts, "columns")
    if not isinstance(texts, Iterable) or isinstance(texts, bytes | dict) or is_frame:
        raise wrong_argument(name, "a string or a list", texts)
    return list(texts)
