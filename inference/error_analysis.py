"""How any task describes its right and wrong predictions: by row, and as counts by class."""

import collections
import types
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Self

from inference.intervals import Interval

# The first character, the one after the last, and what they are.
Mark = tuple[int, int, str]


class ExampleResult(NamedTuple):
    # Its number in the file, or its id.
    row: str
    texts: Sequence[str]
    truth: str
    prediction: str
    # None for a number, which is never exactly right.
    is_right: bool | None
    # The confidence that `predict` gives. For a number, the size of the error.
    weight: float
    # In the last text.
    true_marks: Sequence[Mark] = ()
    predicted_marks: Sequence[Mark] = ()
    # A tagger has no confidence in a row, but a score for each entity, and each is right or not.
    # The weight then only ranks the mistakes.
    entities: Sequence[tuple[float, bool]] | None = None
    # For a model that may abstain: whether no label is right, and whether the likeliest would be.
    is_out_of_scope: bool = False
    is_right_if_answered: bool = False


class Baseline(NamedTuple):
    """One of the run's scores, beside that of a rule that needs no model."""

    metric: str
    score: float
    rule: str
    rule_score: float
    perfect: float = 1.0
    # The metric's name among the split's scores.
    key: str = "accuracy"


class ClassCounts(NamedTuple):
    support: int = 0
    predicted: int = 0
    true_positives: int = 0

    @classmethod
    def total(cls, counts: Iterable[Self]) -> Self:
        return cls(*map(sum, zip(*counts, strict=True)))

    @property
    def f1(self) -> float:
        return 2 * self.true_positives / max(self.support + self.predicted, 1)

    def scores(self) -> dict[str, float]:
        return {
            "precision": self.true_positives / max(self.predicted, 1),
            "recall": self.true_positives / max(self.support, 1),
            "f1": self.f1,
        }


def count_classes(
    rows: Iterable[tuple[Collection[Any], Collection[Any]]], class_of: Callable[[Any], str]
) -> dict[str, ClassCounts]:
    """Counts by class, from each row's true and predicted items, such as labels or entities."""
    truths: list[Any] = []
    predictions: list[Any] = []
    hits: list[Any] = []
    for truth, prediction in rows:
        truths += truth
        predictions += prediction
        hits += set(truth).intersection(prediction)
    support, predicted, right = (
        collections.Counter(map(class_of, items)) for items in (truths, predictions, hits)
    )
    names = sorted(support | predicted)
    return {name: ClassCounts(support[name], predicted[name], right[name]) for name in names}


class ErrorAnalysis(NamedTuple):
    results: Sequence[ExampleResult]
    baseline: Baseline
    classes: Mapping[str, ClassCounts] = types.MappingProxyType({})
    # By the true class and the predicted one.
    confusions: Mapping[tuple[str, str], int] = types.MappingProxyType({})
    # What the rows are called.
    method: str = "rows"
    # Whether the probabilities were fitted on these rows.
    is_calibration_set: bool = False
    # Of the baseline's metric.
    interval: Interval | None = None
    # The classes that the model has no output for.
    unknown_labels: Collection[str] = ()
