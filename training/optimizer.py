"""The original's optimizer and its learning-rate schedule."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from modeling.types import Tensor, Variable

CLIP_NORM = 1.0

_BETA_1 = 0.9
_BETA_2 = 0.999
_EPSILON = 1e-6


@keras.saving.register_keras_serializable(package="bertkit", name="WarmupThenDecay")
class WarmupThenDecay(keras.optimizers.schedules.LearningRateSchedule):
    """A linear rise, then a linear fall to zero at `num_steps`.

    As in the original the fall is counted from step 0, so the rate never quite reaches
    `learning_rate`. The rise counts the step being taken: the original's graph reads its step
    counter for the warm-up after incrementing it, and its losses are reproduced only so.
    """

    def __init__(self, learning_rate: float, num_steps: int, num_warmup_steps: int) -> None:
        self.learning_rate = learning_rate
        self.num_steps = num_steps
        self.num_warmup_steps = num_warmup_steps

    def __call__(self, step: Tensor) -> Tensor:
        step = ops.cast(step, "float32")
        rising = (step + 1) / max(self.num_warmup_steps, 1)
        falling = ops.maximum(1 - step / self.num_steps, 0.0)
        return self.learning_rate * ops.where(step + 1 < self.num_warmup_steps, rising, falling)

    def get_config(self) -> dict[str, Any]:
        return dict(vars(self))


@keras.saving.register_keras_serializable(package="bertkit", name="BertAdam")
class BertAdam(keras.optimizers.Optimizer):
    """Adam without bias correction, and with weight decay kept out of the moments."""

    def __init__(
        self, learning_rate: Any = 5e-5, weight_decay_rate: float = 0.01, **kwargs: Any
    ) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)
        self.weight_decay_rate = weight_decay_rate

    def build(self, variables: Sequence[Variable]) -> None:
        if not self.built:
            super().build(variables)
            self._means, self._squares = self.add_optimizer_variables(variables, ["m", "v"])

    def slots(self, variable: Variable) -> dict[str, Variable]:
        """The variable's two moments, under their names in the original's checkpoints."""
        index = self._get_variable_index(variable)
        return {"adam_m": self._means[index], "adam_v": self._squares[index]}

    def update_step(self, gradient: Tensor, variable: Variable, learning_rate: Tensor) -> None:
        gradient = ops.convert_to_tensor(gradient, variable.dtype, sparse=False)
        stored_mean, stored_square = self.slots(variable).values()
        mean = _BETA_1 * stored_mean + (1 - _BETA_1) * gradient
        square = _BETA_2 * stored_square + (1 - _BETA_2) * ops.square(gradient)
        update = mean / (ops.sqrt(square) + _EPSILON)
        # The original exempts biases and LayerNorm by name. They are exactly the vectors.
        if len(variable.shape) > 1:
            update += self.weight_decay_rate * variable
        self.assign(stored_mean, mean)
        self.assign(stored_square, square)
        self.assign_sub(variable, ops.cast(learning_rate, variable.dtype) * update)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "weight_decay_rate": self.weight_decay_rate}


def create_optimizer(init_lr: float, num_train_steps: int, num_warmup_steps: int) -> BertAdam:
    """The original's optimizer, schedule and clipping, for Keras's `compile` and `fit`."""
    schedule = WarmupThenDecay(init_lr, num_train_steps, num_warmup_steps)
    return BertAdam(schedule, global_clipnorm=CLIP_NORM)
