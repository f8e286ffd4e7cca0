"""Checking the texts that a program hands to a predictor."""

from collections.abc import Iterable, Sequence
from typing import Any

from core.argument_types import wrong_argument
from core.errors import InputError

# A text, or a pair of texts.
Text = str | Sequence[str]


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
