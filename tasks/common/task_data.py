"""What a fine-tuning task reads from its files."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from data.batches.examples import Example
from data.batches.order import shuffled
from inference.evaluation import Keys, Split
from model_io.metadata import HeadSettings, InputSettings


class Source(NamedTuple):
    """A row of the training file."""

    texts: Sequence[str]
    keys: Keys
    number: int = 0


@dataclasses.dataclass(frozen=True)
class TrainingSet:
    examples: Sequence[Example]
    # Of the data as read, so that it does not change with the length or the file's name.
    fingerprint: str
    # What an epoch is counted in. The original counts SQuAD's questions, not its windows.
    epoch_size: int
    # Each example's row. A task that reads its rows in windows may list each row once instead.
    sources: Sequence[Source] = ()
    class_weights: str | None = None
    is_part: bool = False
    # As version 0.1 stored it, where that differs.
    old_fingerprint: str = ""
    # Where each row is listed once: the row that each example reads, if known.
    example_rows: Sequence[int] = ()

    def part(self, size: int | None) -> Self:
        """Returns at most `size` of the examples, the same ones in every run."""
        if size is None or size >= len(self.examples):
            return self
        indices = shuffled(len(self.examples), 0)[:size]
        sources = self.sources
        if self.example_rows:
            sources = [sources[row] for row in dict.fromkeys(self.example_rows[n] for n in indices)]
        elif len(sources) == len(self.examples):
            sources = [sources[index] for index in indices]
        return dataclasses.replace(
            self,
            examples=[self.examples[index] for index in indices],
            sources=sources,
            example_rows=(),
            fingerprint=f"{size} of {self.fingerprint}",
            old_fingerprint=f"{size} of {self.old_fingerprint}",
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
    input_settings: InputSettings
    train: TrainingSet | None
    dev: Sequence[Split[Any]]
    test: Sequence[Split[Any]]
    # See Evaluation.
    softmax_axis: int | None = -1
    head_settings: HeadSettings = dataclasses.field(default_factory=HeadSettings)
    # Stored beside the input settings. Training does not depend on them, so a run may change them.
    output_settings: InputSettings = dataclasses.field(default_factory=InputSettings)
    # Of a new output layer, in place of zeros.
    start_bias: np.ndarray | None = None
