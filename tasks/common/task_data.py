"""What a fine-tuning task makes of its files, for the code that runs it."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Self

from data.batches.examples import Example
from data.batches.order import shuffled
from runtime.evaluation import Split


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
