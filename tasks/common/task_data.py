"""What a fine-tuning task gives to the code that runs it."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
from scipy import special

from data.batches.examples import Example
from data.batches.order import shuffled
from modeling.task_models import Classifier
from modeling.token_models import TokenModel
from runtime.backends.inference import Outputs

Scores = dict[str, float]


@dataclasses.dataclass(frozen=True, eq=False)
class Split:
    """Examples to run the model on, and what becomes of its outputs."""

    name: str
    examples: Sequence[Example]
    # Absent when the right answers are not known.
    score: Callable[[Outputs], Scores] | None = None
    # Writes files into the folder that it is given.
    write: Callable[[Outputs, str], None] | None = None


@dataclasses.dataclass(frozen=True)
class TrainingSet:
    examples: Sequence[Example]
    # Of the data as read, so that it does not change with the length or the file's name.
    fingerprint: str
    # What an epoch is counted in. The original counts SQuAD's questions, not its windows.
    epoch_size: int
    class_weights: str | None = None
    is_part: bool = False

    def part(self, size: int | None) -> Self:
        """At most `size` of the examples, the same ones in every run."""
        if size is None or size >= len(self.examples):
            return self
        return dataclasses.replace(
            self,
            examples=[self.examples[index] for index in shuffled(len(self.examples), 0)[:size]],
            fingerprint=f"{size} of {self.fingerprint}",
            epoch_size=round(self.epoch_size * size / len(self.examples)),
            is_part=True,
        )


@dataclasses.dataclass(frozen=True)
class Task:
    name: str
    model_type: type[Classifier] | type[TokenModel]
    num_outputs: int
    labels: tuple[str, ...] | None
    # The score that --keep_best and early stopping follow.
    main_metric: str
    # Stored with the model, so that predictions later see their input the same way.
    input_settings: dict[str, Any]
    train: TrainingSet | None
    dev: Sequence[Split]
    test: Sequence[Split]
    # An ensemble averages probabilities over this axis of an example's outputs. With None, it
    # averages the outputs as they are.
    softmax_axis: int | None = -1
    # Arguments of `model_type` that are stored with the model.
    head_settings: dict[str, Any] = dataclasses.field(default_factory=dict)


def mean_cross_entropy(logits: Sequence[np.ndarray], targets: Sequence[int]) -> float:
    """For a vector of logits each, which may differ in length."""
    pairs = zip(logits, targets, strict=True)
    return float(np.mean([np.logaddexp.reduce(row) - row[target] for row, target in pairs]))


def probabilities(logits: np.ndarray) -> np.ndarray:
    return np.asarray(special.softmax(logits, axis=-1), np.float32)
