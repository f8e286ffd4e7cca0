"""What a run remembers from step to step, besides its weights and the optimizer's moments."""

import dataclasses
import math
from typing import Self

import numpy as np

from model_io.checkpoints import Weights

_STEPS_BEFORE_DOUBLING = 1000
# What a new head may score before it learns to predict nothing, and then something.
_MAX_BY_CHANCE = 0.05


@dataclasses.dataclass
class RunState:
    step: int = 0
    best_step: int = 0
    best_score: float = -math.inf
    scores_since_best: int = 0
    # In float16 the loss is multiplied by this, or small gradients would round to zero.
    loss_scale: float = 2.0**15
    steps_at_scale: int = 0

    @classmethod
    def read(cls, checkpoint: Weights) -> Self:
        """The original's checkpoints hold the step alone."""
        names = {field.name: _stored_name(field.name) for field in dataclasses.fields(cls)}
        stored = {field: name for field, name in names.items() if name in checkpoint.shapes}
        return cls(**{field: checkpoint.read(name).item() for field, name in stored.items()})

    def tensors(self) -> dict[str, np.ndarray]:
        return {_stored_name(name): np.array(value) for name, value in vars(self).items()}

    def note_score(self, score: float) -> bool:
        """Whether this step's dev score is the best so far."""
        # An F1 stays at 0 for a while as the loss falls, so until it rises the latest is best.
        is_best = score > self.best_score or score == self.best_score == 0
        if is_best:
            self.best_step, self.best_score, self.scores_since_best = self.step, float(score), 0
        elif score != 0 or self.best_score > _MAX_BY_CHANCE:
            self.scores_since_best += 1
        return is_best

    def forget_scores(self) -> None:
        self.best_step, self.best_score, self.scores_since_best = 0, -math.inf, 0

    def note_overflow(self, overflowed: bool) -> None:
        """Keeps the loss scale about as high as float16 allows."""
        self.steps_at_scale += 1
        if overflowed or self.steps_at_scale == _STEPS_BEFORE_DOUBLING:
            self.loss_scale *= 0.5 if overflowed else 2.0
            self.steps_at_scale = 0


def _stored_name(field: str) -> str:
    return "global_step" if field == "step" else f"run_state/{field}"
