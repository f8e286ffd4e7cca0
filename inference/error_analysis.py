"""How a task describes a model's outputs for its held-out rows, whatever their kind."""

import types
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

# Characters from, characters to, and what they are.
Mark = tuple[int, int, str]


class ExampleResult(NamedTuple):
    # Its line in the file, or its id.
    row: str
    texts: Sequence[str]
    truth: str
    guess: str
    # None for a number, which is never exactly right.
    is_right: bool | None
    # The model's probability that it is right. For a number, the size of the error.
    weight: float
    # In the last text.
    true_marks: Sequence[Mark] = ()
    guessed_marks: Sequence[Mark] = ()


class Baseline(NamedTuple):
    """One of the run's scores, beside that of a rule that needs no model."""

    metric: str
    score: float
    rule: str
    rule_score: float
    perfect: float = 1.0


class ClassCounts(NamedTuple):
    true: int
    guessed: int
    right: int


class ErrorAnalysis(NamedTuple):
    # It may be a generator, and is read once.
    verdicts: Iterable[ExampleResult]
    baseline: Baseline
    classes: Mapping[str, ClassCounts] = types.MappingProxyType({})
    # By the true class and the guessed one.
    confusions: Mapping[tuple[str, str], int] = types.MappingProxyType({})
    # How the rows were kept from the model.
    method: str = "held-out rows"
