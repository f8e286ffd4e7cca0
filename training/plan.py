"""What a run learns from and for how long, and how its model is described on disk."""

import dataclasses

from data.batches.order import ExampleStream
from model_io.metadata import ModelMetadata
from model_io.model_spec import ModelSpec
from model_io.stored_model import StoredModel
from training.optimizer import WarmupThenDecay


@dataclasses.dataclass(frozen=True)
class Validation:
    """Scoring the dev set during training. A higher `metric` is better."""

    # In steps. An epoch's need not be a whole number.
    interval: float
    metric: str | None = None
    keep_best: bool = False
    patience: int = 0

    def is_due(self, step: int) -> bool:
        return step // self.interval > (step - 1) // self.interval


@dataclasses.dataclass(frozen=True)
class Plan:
    stream: ExampleStream
    num_steps: int
    schedule: WarmupThenDecay
    spec: ModelSpec
    metadata: ModelMetadata
    # None for random weights.
    start: StoredModel | None
    validation: Validation | None = None
    # Whether a finished run may go on with other settings, as pre-training's second phase does.
    has_phases: bool = False
    # The fingerprints in the metadata's `run`, as version 0.1 would have stored them.
    as_in_0_1: dict[str, str] | None = None
