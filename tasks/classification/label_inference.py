"""Telling from the training data's label cells what kind of problem they pose."""

import collections
import re
from collections.abc import Mapping, Sequence

from core.errors import InputError, listing, log
from data.tables.cells import UNLABELLED, is_nested, is_number, parse_number
from tasks.classification.label_cells import (
    PLACEHOLDERS,
    SEPARATORS,
    as_list,
    loosely,
    multi_hot_width,
    separator_in,
    split_labels,
    tidy,
)
from tasks.classification.labels import MAX_LABELS, MULTI_LABEL, REGRESSION, SINGLE_LABEL, LabelSet

# Each distinct cell, and the file and line where it first stands.
Places = Mapping[str, str]

# Up to this many whole numbers are classes, as star ratings are.
_MAX_NUMBERED_CLASSES = 20
_WHOLE = re.compile(r"[-+]?\d+")
_OBJECT = re.compile(r"""\{['"][^'"]*['"]:""")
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
) -> LabelSet:
    """The last three are what the user gave, if anything."""
    blanks = _blanks(places) - set(labels)
    cells = {cell: place for cell, place in places.items() if tidy(cell) not in blanks}
    if not labels:
        _check_cells(cells)
    if separator and not problem_type:
        problem_type = MULTI_LABEL
    if not problem_type:
        problem_type = _problem_type(cells, field_separator, labels)
        blank = next((place for cell, place in places.items() if not tidy(cell)), None)
        if problem_type == MULTI_LABEL and blank:
            raise InputError(
                f"{blank}: the label is empty.\nCorrect it or, if that means that no label "
                "applies, pass --problem_type=multi_label."
            )
    if problem_type == REGRESSION:
        return LabelSet(REGRESSION)
    if problem_type == MULTI_LABEL:
        separator = separator or separator_in(cells) or SEPARATORS[0]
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
        for label in split_labels(cell, separator) if problem_type == MULTI_LABEL else [tidy(cell)]:
            found.setdefault(label, place)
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


def _blanks(places: Places) -> set[str]:
    """A dash marks a row without a label, unless it is the opposite of + or one of two classes."""
    blanks = {"", *PLACEHOLDERS}
    others = set(map(tidy, places)) - blanks - {UNLABELLED}
    return blanks if "+" in others or len(others) < 2 else blanks | {UNLABELLED}


def _check_cells(cells: Places) -> None:
    for cell, place in cells.items():
        if _OBJECT.match(cell) or is_nested(as_list(cell)):
            raise InputError(
                f"{place}: {cell!r:.60} is neither a label nor a list of labels.\n"
                "Correct it, or see --label_column. Texts with character spans are for run_ner."
            )
    is_numbered_from_0 = all(cell.isdecimal() for cell in cells if cell != "-1")
    if is_numbered_from_0 and cells.keys() >= {"-1", "0", "1", "2"}:
        log.warning(
            "%s: -1 is learned as a label. Where it stands for none, as in Hugging Face's data, "
            "list the others with --labels and pass --skip_bad_rows.",
            cells["-1"],
        )


def _problem_type(cells: Places, field_separator: str | None, labels: Sequence[str]) -> str:
    if any(as_list(cell) is not None for cell in cells):
        return MULTI_LABEL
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
    joined = {cell: split_labels(cell, separator) for cell in cells if separator in cell}
    if all(uses[part] == 1 for parts in joined.values() for part in parts):
        return SINGLE_LABEL
    # "Yes, maybe" and "No, maybe" share a part too, but none of theirs stands alone.
    is_list = separator != "," or any(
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
    values = [parse_number(cell, ".") for cell in fractions if "." in cell]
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


def _distinct(found: Places, num_rows: int) -> tuple[str, ...]:
    spellings: dict[str, str] = {}
    for label, place in found.items():
        if (first := spellings.setdefault(loosely(label), label)) != label:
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
