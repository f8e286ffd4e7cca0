"""The ways in which cells spell labels: names, lists of names, or a 0 or 1 for each label."""

import collections
import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from data.tables.cells import MARKS, UNLABELLED, is_number, parse_list, parse_number

SEPARATORS = "|;,"
# What spreadsheets, R and pandas write for a missing value. --labels can make one a class.
PLACEHOLDERS = ("#N/A", "NA", "NaN", "nan", "<NA>", "NULL", "null")

_YES_OR_NO = {"true": 1, "yes": 1, "y": 1, "x": 1, "false": 0, "no": 0, "n": 0, "": 0}
# A spreadsheet or pandas may save the class 2 as 2.0.
_WHOLE_NUMBER = re.compile(r"(-?\d+)[.,]0{1,2}")
_OTHER_LIST = re.compile(r"""(set)?[({](?P<quoted>['"].*)?[)}]|(?P<flags>[01]( [01]){2,})""")
_FLAG = re.compile(r"0(\.\d*)?|1(\.0*)?|true|false", re.IGNORECASE)


def tidy(cell: str) -> str:
    label = unicodedata.normalize("NFC", " ".join(cell.replace("\u200b", "").split()))
    return match[1] if (match := _WHOLE_NUMBER.fullmatch(label)) else label


def loosely(label: str) -> str:
    """The same for spellings that differ in case, in the width of letters or by a full stop."""
    return unicodedata.normalize("NFKC", label).casefold().removesuffix(".")


def as_list(cell: str) -> list[Any] | None:
    """A list's items, also from ('a', 'b'), {'a', 'b'} and 0 1 0."""
    if found := _OTHER_LIST.fullmatch(cell.strip()):
        cell = f"[{found['quoted'] or found['flags'] or ''}]"
    return parse_list(cell)


def separator_in(cells: Collection[str]) -> str | None:
    return next((each for each in SEPARATORS if any(each in cell for cell in cells)), None)


def split_labels(cell: str, separator: str | None) -> list[str]:
    items = as_list(cell)
    if items is None:
        items = cell.split(separator) if separator else [cell]
    return list(filter(None, (tidy(str(item)) for item in items)))


def share_of(cell: str) -> float | None:
    """1 for a yes, 0 for a no, or the share of the votes that were a yes."""
    word = tidy(cell).casefold()
    if word in _YES_OR_NO:
        return float(_YES_OR_NO[word])
    values = (parse_number(word, mark) for mark in MARKS.values())
    return next((value for value in values if value is not None and 0 <= value <= 1), None)


def multi_hot_width(cells: Collection[str], separator: str | None) -> int | None:
    """The length of these distinct cells, if most are lists such as [0, 1, 0]."""
    filled = [cell.strip() for cell in cells if tidy(cell) not in ("", UNLABELLED)]
    widths: collections.Counter[int] = collections.Counter()
    for cell in filled:
        items = split_labels(cell, separator)
        fewest = 2 if cell.startswith("[") else 3  # 0,1 is a number, or the labels 0 and 1.
        if len(items) >= fewest and all(map(_FLAG.fullmatch, items)):
            widths[len(items)] += 1
    return widths.most_common(1)[0][0] if 2 * widths.total() > len(filled) else None


def names_in(cells: Sequence[str]) -> list[str]:
    """The labels in a row's columns such as label1 and label2."""
    return [name for name in map(tidy, cells) if name not in ("", UNLABELLED, *PLACEHOLDERS)]


def hold_names(rows: Iterable[Sequence[str]]) -> bool:
    """Whether most cells of several label columns are names, and not numbers, yes or no."""
    counts = collections.Counter(cell for cells in rows for cell in cells)
    votes: collections.Counter[bool] = collections.Counter()
    for cell, count in counts.items():
        if names_in([cell]):
            votes[share_of(cell) is None and not is_number(cell)] += count
    return votes[True] > votes[False]
