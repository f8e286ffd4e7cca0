"""What a table's labels are, and the target that each cell stands for."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

from core.errors import InputError, listing
from data.batches.sparse import SparseVector
from data.tables.cells import UNLABELLED, parse_number
from model_io.metadata import ModelMetadata
from tasks.classification.label_cells import loosely, names_in, share_of, split_labels, tidy

SINGLE_LABEL, MULTI_LABEL, REGRESSION = "single_label", "multi_label", "regression"
MAX_LABELS = 200_000
# A label with at least this share of the votes counts as a yes.
APPLIES = 0.5

# A class's index, a value, or a SparseVector with a share from 0 to 1 for each label.
Target = Sequence[float]


@dataclasses.dataclass(frozen=True)
class LabelSet:
    problem_type: str
    # In the order of the model's outputs. A regression has none.
    labels: tuple[str, ...] = ()
    separator: str | None = None
    # With several labels a row, each one's least probability if they were tuned. A run fills it.
    thresholds: list[float] = dataclasses.field(default_factory=list, compare=False)

    @property
    def is_multi_label(self) -> bool:
        return self.problem_type == MULTI_LABEL

    def applying(self, probabilities: Any) -> Any:
        """Which labels apply, for an array that has a probability for each."""
        return probabilities > (self.thresholds or APPLIES)

    def target(
        self, cells: Sequence[str], columns: Sequence[str], mark: str, by_position: bool
    ) -> Target:
        """The target of a row's label cells. An InputError says what is wrong with them.

        `by_position`, they say yes or no to each label in turn, and do not name labels.
        """
        if len(cells) > 1 or self.problem_type == MULTI_LABEL:
            shares = self._shares(cells, columns) if by_position else self._named(cells)
            indices = tuple(sorted(index for index in shares if shares[index]))
            return SparseVector(len(self.labels), indices, tuple(map(shares.__getitem__, indices)))
        if not tidy(cells[0]):
            raise InputError("the label is empty.")
        if self.problem_type == SINGLE_LABEL:
            return (self.index(tidy(cells[0])),)
        if (value := parse_number(cells[0], mark)) is None or abs(value) > 1e30:
            raise InputError(f"{cells[0]!r} is not a number such as 3{mark}8.")
        return (value,)

    def index(self, label: str) -> int:
        index = self._indices.get(label, self._indices.get(loosely(label)))
        if index is None:
            raise InputError(
                f"label {label!r} is not one of the model's ({self._listing}); "
                "--labels lists them all when training."
            )
        return index

    def is_unlabelled(self, cells: Sequence[str]) -> bool:
        return len(cells) == 1 and tidy(cells[0]) == UNLABELLED and UNLABELLED not in self._indices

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
        """A cell in another spelling matches too, unless that tells two labels apart."""
        exact = {label: index for index, label in enumerate(self.labels)}
        folded = {loosely(label): index for label, index in exact.items()}
        return folded | exact if len(folded) == len(exact) else exact

    @functools.cached_property
    def _listing(self) -> str:
        return listing(self.labels, 12)


def classes_of(target: Target) -> list[int]:
    """The indices of the labels that a row has."""
    if not isinstance(target, SparseVector):
        return [int(target[0])]
    pairs = zip(target.indices, target.values, strict=True)
    return [index for index, share in pairs if share >= APPLIES]


def stored_label_set(metadata: ModelMetadata) -> LabelSet:
    """The labels of a trained classifier."""
    if not metadata.labels or metadata.head_settings.get("several_values"):
        return LabelSet(REGRESSION)
    if metadata.head_settings.get("multi_label"):
        separator = metadata.input_settings.get("label_separator") or "|"
        return LabelSet(MULTI_LABEL, metadata.labels, separator, list(metadata.thresholds or ()))
    return LabelSet(SINGLE_LABEL, metadata.labels)
