"""A table's labels: how cells spell them, and the target that each cell stands for."""

import collections
import dataclasses
import functools
import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from typing import Any, Self

from core.errors import InputError, listing
from data.batches.sparse import SparseVector
from data.tables.cells import MARKS, UNLABELLED, is_number, parse_list, parse_number
from model_io.metadata import ModelMetadata

SINGLE_LABEL, MULTI_LABEL, REGRESSION = "single_label", "multi_label", "regression"
MAX_LABELS = 200_000
# A label with at least this share of the votes counts as a yes.
APPLIES = 0.5
# In place of a class's index, for a row whose right answer is no label.
OUT_OF_SCOPE = -1
DEFAULT_SEPARATOR = "|"
# Latin, Chinese and Arabic. They may also stand within a label, as in "Food, Drink".
COMMAS = ",，、،"
SEPARATORS = "\n|｜;；" + COMMAS
# What spreadsheets, R and pandas write for a missing value. --labels can make one a class.
PLACEHOLDERS = (
    *("NA", "N/A", "n/a", "NaN", "nan", "<NA>", "NULL", "null"),
    *("#N/A", "#DIV/0!", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!"),
)

_YES_OR_NO = {"true": 1, "yes": 1, "y": 1, "x": 1, "false": 0, "no": 0, "n": 0, "": 0}
# A spreadsheet or pandas may save the class 2 as 2.0 or 2.00E+00.
_WHOLE_NUMBER = re.compile(r"(-?\d+)[.,]0{1,2}")
_EXPONENT = re.compile(r"-?\d(\.\d+)?[eE]\+0\d")
_OTHER_LIST = re.compile(r"""(set)?[({](?P<quoted>['"].*)?[)}]|(?P<flags>[01]( [01]){2,})""")
_FLAG = re.compile(r"0(\.\d*)?|1(\.0*)?|true|false", re.IGNORECASE)
_MINUS_ONE = re.compile(r"[-\u2212]1(\.0+|,00?)?")
# Zero-width spaces and marks of direction, which come along unseen when a label is pasted.
_INVISIBLE = re.compile("[\u200b\u200e\u200f\u061c\ufeff]")

# A class's index, a value, or a SparseVector with a share from 0 to 1 for each label.
Target = Sequence[float]


@dataclasses.dataclass(frozen=True)
class LabelSet:
    problem_type: str
    # In the order of the model's outputs. A regression has none.
    labels: tuple[str, ...] = ()
    separator: str | None = None
    # With several labels a row: the probability above which each applies, if not one half.
    thresholds: tuple[float, ...] | None = None
    # With one label a row: what marks the rows of no class, and the confidence that a label needs.
    out_of_scope_label: str | None = None
    min_confidence: float | None = None
    # See abstention.py.
    scope_scaling: Sequence[float] | None = None
    # A scored file's labels that the model has no output for.
    unknown_labels: tuple[str, ...] = ()

    @functools.cached_property
    def names(self) -> tuple[str, ...]:
        """The label for each index that a target may hold."""
        return (*self.labels, *self.unknown_labels)

    @property
    def is_multi_label(self) -> bool:
        return self.problem_type == MULTI_LABEL

    def applying(self, probabilities: Any) -> Any:
        """Tells which labels apply, for an array that has a probability for each."""
        return probabilities > (self.thresholds or APPLIES)

    def is_out_of_scope(self, target: Target) -> bool:
        return bool(self.out_of_scope_label) and target == (OUT_OF_SCOPE,)

    def target(
        self, cells: Sequence[str], columns: Sequence[str], mark: str, by_position: bool
    ) -> Target:
        """Returns the target of a row's label cells. An InputError says what is wrong with them.

        `by_position`, they say yes or no to each label in turn, and do not name labels.
        """
        if len(cells) > 1 or self.problem_type == MULTI_LABEL:
            shares = self._shares(cells, columns) if by_position else self._named(cells)
            indices = tuple(sorted(index for index in shares if shares[index]))
            return SparseVector(len(self.labels), indices, tuple(map(shares.__getitem__, indices)))
        if not tidy(cells[0]):
            raise InputError("the label is empty.")
        if self.problem_type == SINGLE_LABEL:
            return (self.index(self._single_label(cells[0])),)
        if (value := parse_number(cells[0], mark)) is None or abs(value) > 1e30:
            raise InputError(f"{cells[0]!r} is not a number such as 3{mark}8.")
        return (value,)

    def index(self, label: str) -> int:
        index = self._indices.get(label, self._indices.get(fold(label)))
        if index is None:
            raise InputError(
                f"label {label!r} is not one of the model's ({self._listing}); "
                "--labels lists them all when training."
            )
        return index

    def is_unlabelled(self, cells: Sequence[str]) -> bool:
        return len(cells) == 1 and tidy(cells[0]) == UNLABELLED and UNLABELLED not in self._indices

    def with_unknown_labels(self, cells: Iterable[str]) -> Self:
        """Adds the cells' other labels. If none is the model's, the file is for another task."""
        found = names_in([self._single_label(cell) for cell in dict.fromkeys(cells)])
        unknown = [name for name in found if self._indices.keys().isdisjoint((name, fold(name)))]
        if len(unknown) == len(found):
            return self
        by_spelling = {fold(name): name for name in unknown if not is_minus_one(name)}
        return dataclasses.replace(self, unknown_labels=tuple(by_spelling.values()))

    def _single_label(self, cell: str) -> str:
        names = split_labels(cell, None)
        is_list_of_one = len(names) == 1 and tidy(cell) not in self._indices
        return names[0] if is_list_of_one else tidy(cell)

    def _named(self, cells: Sequence[str]) -> dict[int, float]:
        if len(cells) == 1:
            return dict.fromkeys(map(self.index, split_labels(cells[0], self.separator)), 1.0)
        names = names_in(cells)
        if len(set(names)) < len(names):  # As a yes or a no in another language would.
            raise InputError(
                f"the label columns hold ({listing(names)}), where different labels are needed, "
                "or a 0 or 1 in each."
            )
        return dict.fromkeys(map(self.index, names), 1.0)

    def _shares(self, cells: Sequence[str], columns: Sequence[str]) -> dict[int, float]:
        if len(cells) == 1:
            cells, columns = split_labels(cells[0], self.separator), self.labels
            if cells and len(cells) != len(columns):
                raise InputError(f"the list has {len(cells)} places, for {len(columns)} labels.")
        shares = {}
        for label, cell in zip(columns, cells, strict=False):
            if (share := share_of(cell)) is None:
                raise InputError(
                    f"the label {label!r} holds {cell!r}, where 0, 1 or a share between is needed."
                )
            if share:
                shares[self.index(label)] = share
        return shares

    @functools.cached_property
    def _indices(self) -> dict[str, int]:
        """Each label's index, also by its folded spelling unless two labels share that."""
        exact = {label: index for index, label in enumerate(self.names)}
        if self.out_of_scope_label:
            exact[self.out_of_scope_label] = OUT_OF_SCOPE
        folded = {fold(label): index for label, index in exact.items()}
        return folded | exact if len(folded) == len(exact) else exact

    @functools.cached_property
    def _listing(self) -> str:
        return listing(self.labels, 12)


def classes_of(target: Target) -> list[int]:
    """Returns the indices of the labels that a row has."""
    if not isinstance(target, SparseVector):
        return [] if target[0] == OUT_OF_SCOPE else [int(target[0])]
    pairs = zip(target.indices, target.values, strict=True)
    return [index for index, share in pairs if share >= APPLIES]


def stored_label_set(metadata: ModelMetadata) -> LabelSet:
    """Returns the labels of a trained classifier."""
    if not metadata.labels or metadata.head_settings.get("several_values"):
        return LabelSet(REGRESSION)
    if metadata.head_settings.get("multi_label"):
        separator = metadata.input_settings.get("label_separator") or DEFAULT_SEPARATOR
        return LabelSet(MULTI_LABEL, metadata.labels, separator, metadata.thresholds)
    return LabelSet(
        SINGLE_LABEL,
        metadata.labels,
        min_confidence=metadata.min_confidence,
        scope_scaling=metadata.scope_scaling,
    )


def tidy(cell: str) -> str:
    """Returns the label that a cell spells, without stray spaces and invisible characters."""
    label = unicodedata.normalize("NFC", " ".join(_INVISIBLE.sub("", cell).split()))
    if _EXPONENT.fullmatch(label):
        label = str(float(label))
    return match[1] if (match := _WHOLE_NUMBER.fullmatch(label)) else label


def fold(label: str) -> str:
    """Returns one key for spellings that differ in case, width, joiners or by a full stop."""
    visible = "".join(char for char in label if unicodedata.category(char) != "Cf")
    return unicodedata.normalize("NFKC", visible).casefold().removesuffix(".")


def label_list(cell: str) -> list[Any] | None:
    """Returns a list's items, also from ('a', 'b'), {'a', 'b'}, 0 1 0 and {"choices": [...]}."""
    if cell.startswith('{"choices":'):
        return parse_list(cell.removeprefix('{"choices":').rstrip().removesuffix("}"))
    if found := _OTHER_LIST.fullmatch(cell.strip()):
        cell = f"[{found['quoted'] or found['flags'] or ''}]"
    return parse_list(cell)


def separator_in(cells: Collection[str]) -> str | None:
    found = (each for each in SEPARATORS if any(each in cell.strip() for cell in cells))
    return next(found, None)


def split_labels(cell: str, separator: str | None) -> list[str]:
    items = label_list(cell)
    if items is None:
        items = cell.split(separator) if separator else [cell]
    return list(filter(None, (tidy(str(item)) for item in items)))


def share_of(cell: str) -> float | None:
    """Returns 1 for a yes, 0 for a no, or the share of the votes that were a yes."""
    word = tidy(cell).casefold()
    if word in _YES_OR_NO:
        return float(_YES_OR_NO[word])
    values = (parse_number(word, mark) for mark in MARKS.values())
    return next((value for value in values if value is not None and 0 <= value <= 1), None)


def multi_hot_width(cells: Collection[str], separator: str | None) -> int | None:
    """Returns the length of these distinct cells, if most are lists such as [0, 1, 0]."""
    filled = [cell.strip() for cell in cells if tidy(cell) not in ("", UNLABELLED)]
    widths: collections.Counter[int] = collections.Counter()
    for cell in filled:
        items = split_labels(cell, separator)
        fewest = 2 if cell.startswith("[") else 3  # 0,1 is a number, or the labels 0 and 1.
        if len(items) >= fewest and all(map(_FLAG.fullmatch, items)):
            widths[len(items)] += 1
    return widths.most_common(1)[0][0] if 2 * widths.total() > len(filled) else None


def names_in(cells: Sequence[str]) -> list[str]:
    """Returns the labels in a row's columns such as label1 and label2."""
    return [name for name in map(tidy, cells) if name not in ("", UNLABELLED, *PLACEHOLDERS)]


def hold_names(rows: Iterable[Sequence[str]]) -> bool:
    """Tells whether most cells of several label columns are names, and not numbers, yes or no."""
    counts = collections.Counter(cell for cells in rows for cell in cells)
    votes: collections.Counter[bool] = collections.Counter()
    for cell, count in counts.items():
        if names_in([cell]):
            votes[share_of(cell) is None and not is_number(cell)] += count
    return votes[True] > votes[False]


def is_minus_one(cell: str) -> bool:
    return bool(_MINUS_ONE.fullmatch(cell.strip()))


def is_negative(cell: str) -> bool:
    return cell.lstrip().startswith(("-", "\u2212")) and is_number(cell)
