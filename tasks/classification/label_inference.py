"""Telling from the training data's label cells what kind of problem they pose."""

import collections
import re
from collections.abc import Mapping, Sequence

from core.errors import InputError, listing, log
from data.tables.cells import UNLABELLED, is_nested, is_number, parse_number
from tasks.classification.labels import (
    COMMAS,
    DEFAULT_SEPARATOR,
    MAX_LABELS,
    MULTI_LABEL,
    PLACEHOLDERS,
    REGRESSION,
    SEPARATORS,
    SINGLE_LABEL,
    LabelSet,
    fold,
    is_minus_one,
    is_negative,
    label_list,
    multi_hot_width,
    separator_in,
    split_labels,
    tidy,
)

# Each distinct cell, and the file and line where it first stands.
Places = Mapping[str, str]

# Up to this many whole numbers are classes, as star ratings are.
_MAX_NUMBERED_CLASSES = 20
_WHOLE = re.compile(r"[-+]?\d+")
_OBJECT = re.compile(r"""\{['"][^'"]*['"]:""")
_ANY_SEPARATOR = re.compile(f"[{SEPARATORS}#/+]")
_NUMBERS = re.compile(r"\d+(,\d+)*")
_THREE_NUMBERS = re.compile(r"\d+,\d+,\d\d?\b")
_TWO_NUMBERS = re.compile(r"[1-9]?\d,[1-9]?\d")


def infer_label_set(
    places: Places,
    num_rows: int,
    field_separator: str | None,
    problem_type: str | None,
    labels: Sequence[str],
    separator: str | None,
    keeps_minus_one: bool = False,
) -> LabelSet:
    """Returns the label set that the cells show, as far as the user's flags leave it open.

    Those are `problem_type`, `labels` and `separator`. Cells that stand for no label add none.
    """
    blanks = _blanks(places, keeps_minus_one) - set(labels)
    cells = {cell: place for cell, place in places.items() if tidy(cell) not in blanks}
    lists = {cell: items for cell in cells if (items := label_list(cell)) is not None}
    for cell, place in cells.items():
        is_object = _OBJECT.match(cell) and cell not in lists
        if not labels and (is_object or is_nested(lists.get(cell))):
            raise InputError(
                f"{place}: {cell!r:.60} is neither a label nor a list of labels.\n"
                "Correct it, or see --label_column. Texts with character spans are for run_ner."
            )
    is_declared_single = problem_type == SINGLE_LABEL
    if separator and not problem_type:
        problem_type = MULTI_LABEL
    elif lists and not problem_type:
        # Doccano and Prodigy write a list even where a text can have only one label.
        has_one_each = all(len(split_labels(cell, None)) == 1 for cell in places)
        problem_type = SINGLE_LABEL if has_one_each else MULTI_LABEL
    problem_type = problem_type or _problem_type(cells, field_separator, labels)
    if problem_type == REGRESSION:
        return LabelSet(REGRESSION)
    if problem_type == MULTI_LABEL:
        # Beside lists, a cell that is none is one label, whatever commas it holds.
        is_mixed = 0 < len(lists) < len(cells)
        separator = separator or (None if is_mixed else separator_in(cells)) or DEFAULT_SEPARATOR
        if width := multi_hot_width(cells, separator):
            labels = labels or [str(place) for place in range(width)]
            if len(labels) != width:
                raise InputError(
                    f"{next(iter(cells.values()))}: the lists have a 0 or 1 for each of {width} "
                    f"labels, and --labels names {len(labels)}."
                )
            log.info("The lists are read as a 0 or 1 for each label, in the order of --labels.")
    found: dict[str, str] = {}
    for cell, place in cells.items():
        parts = split_labels(cell, separator if problem_type == MULTI_LABEL else None)
        if problem_type != MULTI_LABEL and len(parts) != 1:
            parts = [tidy(cell)]
        for label in parts:
            found.setdefault(label, place)
    if not (labels or is_declared_single):
        _refuse_odd_labels(found)
    names = tuple(map(tidy, labels)) or _distinct(found, num_rows)
    source = "--labels" if labels else next(iter(places.values()))
    if len(names) > MAX_LABELS:
        raise InputError(
            f"{source}: there are {len(names):,} labels, and the limit is {MAX_LABELS:,}. "
            "Check --label_column, or merge the rare ones."
        )
    if len(set(names)) < max(len(names), 2):
        raise InputError(
            f"{source}: at least two labels are needed, each once, and there are only "
            f"({listing(names)}). Check --label_column and --labels."
        )
    return LabelSet(problem_type, names, separator if problem_type == MULTI_LABEL else None)


def _blanks(places: Places, keeps_minus_one: bool) -> set[str]:
    """Returns the cells that may stand for no label.

    A dash is a label beside + or as one of two. -1 is one beside 0 and 1 or other negative numbers.
    """
    blanks = {"", *PLACEHOLDERS}
    others = set(map(tidy, places)) - blanks - {UNLABELLED}
    if "+" not in others and len(others) > 1:
        blanks.add(UNLABELLED)
    minus_ones = set(filter(is_minus_one, others))
    others -= minus_ones
    if keeps_minus_one or others <= {"0", "1", "+1"} or any(map(is_negative, others)):
        return blanks
    return blanks | minus_ones


def _problem_type(cells: Places, field_separator: str | None, labels: Sequence[str]) -> str:
    if multi_hot_width(cells, separator_in(cells)):
        return MULTI_LABEL
    if any(map(_THREE_NUMBERS.match, cells)) and all(map(_NUMBERS.fullmatch, map(tidy, cells))):
        return MULTI_LABEL  # No number is written so.
    numbers = {tidy(cell): place for cell, place in cells.items() if is_number(cell)}
    if not labels and len(numbers) > len(set(map(tidy, cells))) / 2:
        return _problem_of_numbers(numbers, field_separator)
    separator = separator_in(cells)
    if separator is None:
        return SINGLE_LABEL
    # "Food, Drink" is one label, unless its parts turn up apart from each other too.
    combinations = {frozenset(split_labels(cell, separator)) for cell in cells}
    uses = collections.Counter(part for parts in combinations for part in parts)
    joined = {cell: split_labels(cell, separator) for cell in cells if separator in cell.strip()}
    if separator != "\n" and all(uses[part] == 1 for parts in joined.values() for part in parts):
        return SINGLE_LABEL
    # "Yes, maybe" and "No, maybe" share a part too, but none of theirs stands alone.
    is_list = separator not in COMMAS or any(
        frozenset([part]) in combinations for parts in joined.values() for part in parts
    )
    if is_list and any(all(uses[part] > 1 for part in parts) for parts in joined.values()):
        return MULTI_LABEL
    cell = next(iter(joined))
    raise _undecided(
        cells[cell], f"{cell!r} could be one label or several", SINGLE_LABEL, MULTI_LABEL
    )


def _problem_of_numbers(numbers: Places, field_separator: str | None) -> str:
    fractions = [cell for cell in numbers if not _WHOLE.fullmatch(cell)]
    if not fractions and len(numbers) <= _MAX_NUMBERED_CLASSES:
        return SINGLE_LABEL
    if not fractions:
        doubt = f"{len(numbers):,} different whole numbers could be classes or amounts"
        raise _undecided(next(iter(numbers.values())), doubt, SINGLE_LABEL, REGRESSION)
    values = [value for cell in fractions if "." in cell and (value := parse_number(cell, "."))]
    if len(numbers) <= _MAX_NUMBERED_CLASSES and len(set(values)) < len(values):
        doubt = "labels such as 1.1 and 1.10 could be different codes or one number"
        raise _undecided(numbers[fractions[0]], doubt, SINGLE_LABEL, REGRESSION)
    if field_separator != ";" and all(map(_TWO_NUMBERS.fullmatch, fractions)):
        doubt = f"{fractions[0]!r} could be a number or two labels"
        raise _undecided(numbers[fractions[0]], doubt, REGRESSION, MULTI_LABEL)
    return REGRESSION


def _undecided(place: str, doubt: str, *problem_types: str) -> InputError:
    choices = " or ".join(f"--problem_type={name}" for name in problem_types)
    return InputError(f"{place}: {doubt}.\nPass {choices}.")


def _refuse_odd_labels(found: Places) -> None:
    """Stops at a word among numbers, and at two labels in one, such as Doccano's bug#login."""
    words = [label for label in found if not is_number(label)]
    if 0 < 2 * len(words) < len(found):
        raise InputError(
            f"{found[words[0]]}: {words[0]!r} is no number, as most labels are.\n"
            "List the labels with --labels: with it to learn it, or without it and with "
            "--skip_bad_rows."
        )
    for label, place in found.items():
        parts = set(map(tidy, _ANY_SEPARATOR.split(label)))
        if len(parts) > 1 and parts <= found.keys():
            raise InputError(
                f"{place}: {label!r} could be one label or several.\nWrite one separator in all "
                "cells and name it with --label_separator, or list the labels with --labels."
            )


def _distinct(found: Places, num_rows: int) -> tuple[str, ...]:
    spellings: dict[str, str] = {}
    for label, place in found.items():
        if (first := spellings.setdefault(fold(label), label)) != label:
            raise InputError(
                f"{place}: label {label!r} differs only in case or form from {first!r} "
                f"({found[first]}).\n"
                "List the labels with --labels: one spelling to merge them, both to keep both."
            )
    if len(found) > max(_MAX_NUMBERED_CLASSES, 0.8 * num_rows):
        raise InputError(
            f"{next(iter(found.values()))}: nearly every row has a label of its own "
            f"({listing((label[:30] for label in found), 3)}).\n"
            "Check --label_column, or list the labels with --labels."
        )
    is_numbered = all(map(_WHOLE.fullmatch, found))
    return tuple(sorted(found, key=int) if is_numbered else sorted(found))
