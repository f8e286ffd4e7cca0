"""What a fine-tuning task makes of its files, for the code that runs it."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

from data.batches.examples import Example
from data.batches.order import shuffled
from inference.backend import Outputs
from inference.error_analysis import ErrorAnalysis
from inference.evaluation import Split
from tasks.common.calibration import Rescaling


@dataclasses.dataclass(frozen=True)
class TrainingSet:
    examples: Sequence[Example]
    # Of the data as read, so that it does not change with the length or the file's name.
    fingerprint: str
    # What an epoch is counted in. The original counts SQuAD's questions, not its windows.
    epoch_size: int
    class_weights: str | None = None
    is_part: bool = False
    # Each example's texts. A task whose examples are windows has those of each row.
    sources: Sequence[Sequence[str]] = ()

    def part(self, size: int | None) -> Self:
        """At most `size` of the examples, the same ones in every run."""
        if size is None or size >= len(self.examples):
            return self
        indices = shuffled(len(self.examples), 0)[:size]
        is_aligned = len(self.sources) == len(self.examples)
        return dataclasses.replace(
            self,
            examples=[self.examples[index] for index in indices],
            sources=[self.sources[n] for n in indices] if is_aligned else self.sources,
            fingerprint=f"{size} of {self.fingerprint}",
            epoch_size=round(self.epoch_size * size / len(self.examples)),
            is_part=True,
        )


@dataclasses.dataclass(frozen=True)
class TaskData:
    name: str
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
    # Arguments of the head's network that are stored with the model.
    head_settings: dict[str, Any] = dataclasses.field(default_factory=dict)
    # Stored beside the input settings. Training does not depend on them, so a run may change them.
    output_settings: dict[str, Any] = dataclasses.field(default_factory=dict)
    # To learn with, in place of the head's own network. It has the same weights.
    network: Callable[..., Any] | None = None
    # The long part of reading: it adds a teacher's outputs to the task.
    teach: Callable[["TaskData"], "TaskData"] | None = None
    # Of a new output layer, in place of zeros.
    start_bias: np.ndarray | None = None
    # Sets the output layer before training, given the task, the network and a way to run it.
    start_head: Callable[..., ErrorAnalysis | None] | None = None
    # Finds how to rescale the logits, given a function from examples to them.
    calibrate: Callable[[Callable[..., Outputs]], Rescaling] | None = None
    # The list that the splits read their thresholds from. The run fills it with its model's.
    thresholds: list[float] = dataclasses.field(default_factory=list)
