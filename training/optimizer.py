"""The paper's optimizer and learning-rate schedule (appendix A.2)."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import keras
from keras import ops

from core.arguments import as_number
from modeling.types import Tensor, Variable

CLIP_NORM = 1.0

BETA_1 = 0.9
_EPSILON = 1e-6


class WeightState(NamedTuple):
    """A weight and its moments as TensorFlow variables, so that a shape compiles only once."""

    weight: Variable
    mean: Variable
    square: Variable
    is_dense: bool


@keras.saving.register_keras_serializable(package="bertkit", name="WarmupThenDecay")
class WarmupThenDecay(keras.optimizers.schedules.LearningRateSchedule):
    """Warms the learning rate up linearly, then decays it linearly to zero (appendix A.2).

    As in the original the decay is counted from step 0, so the rate never quite reaches
    `learning_rate`. The warm-up counts the step being taken: the original's graph reads its step
    counter for it after incrementing it, and its losses are reproduced only so.
    """

    def __init__(self, learning_rate: float, num_steps: float, num_warmup_steps: float) -> None:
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
    """Adam with weight decay of 0.01 (appendix A.2) and, as in the original, no bias correction."""

    _beta_2 = 0.999

    def __init__(
        self, learning_rate: Any = 5e-5, weight_decay_rate: float = 0.01, **kwargs: Any
    ) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)
        self.weight_decay_rate = weight_decay_rate

    def build(self, variables: Sequence[Variable]) -> None:
        if not self.built:
            super().build(variables)
            self._means, self._squares = self.add_optimizer_variables(variables, ["m", "v"])
            self._is_dense = [each.name == "kernel" and len(each.shape) == 2 for each in variables]

    def slots(self, variable: Variable) -> dict[str, Variable]:
        """Returns the variable's two moments, under their names in the original's checkpoints."""
        index = self._get_variable_index(variable)
        return {"adam_m": self._means[index], "adam_v": self._squares[index]}

    def update_step(self, gradient: Tensor, variable: Variable, learning_rate: Tensor) -> None:
        self.update_at(self.iterations, gradient, self.state_of(variable), learning_rate)

    def state_of(self, variable: Variable) -> WeightState:
        mean, square = (slot.value for slot in self.slots(variable).values())
        weight = variable.value if isinstance(variable, keras.Variable) else variable
        return WeightState(weight, mean, square, self._is_dense[self._get_variable_index(variable)])

    def update_at(self, step: Tensor, gradient: Tensor, state: WeightState, rate: Tensor) -> None:
        """Updates one weight, at a step counted from 0."""
        update, mean, square = self.update_and_moments(step, gradient, state)
        self.assign(state.mean, mean)
        self.assign(state.square, square)
        self.assign_sub(state.weight, ops.cast(rate, state.weight.dtype) * update)

    def update_and_moments(
        self, step: Tensor, gradient: Tensor, state: WeightState
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Returns what a rate of 1 would take off the weight, and the new moments."""
        variable, stored_mean, stored_square, is_dense = state
        gradient = ops.convert_to_tensor(gradient, variable.dtype, sparse=False)
        mean = BETA_1 * stored_mean + (1 - BETA_1) * gradient
        square = self._beta_2 * stored_square + (1 - self._beta_2) * ops.square(gradient)
        update = self._direction(is_dense, gradient, mean, square, step)
        # The original exempts biases and LayerNorm by name. They are exactly the vectors.
        if len(variable.shape) > 1:
            update = self._scaled(update + self.weight_decay_rate * variable, variable)
        return update, mean, square

    def _direction(
        self, is_dense: bool, gradient: Tensor, mean: Tensor, square: Tensor, step: Tensor
    ) -> Tensor:
        return mean / (ops.sqrt(square) + _EPSILON)

    def _scaled(self, update: Tensor, matrix: Variable) -> Tensor:
        return update

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "weight_decay_rate": self.weight_decay_rate}


def create_optimizer(init_lr: float, num_train_steps: int, num_warmup_steps: int) -> BertAdam:
    """Returns the original's optimizer, schedule and clipping, for Keras's `compile` and `fit`.

    Args:
        init_lr: The peak learning rate.
        num_train_steps: The step at which the learning rate reaches zero.
        num_warmup_steps: The steps over which it rises.

    Example:
        model.compile(create_optimizer(2e-5, num_train_steps=1000, num_warmup_steps=100), loss)
    """
    schedule = WarmupThenDecay(
        as_number(init_lr, "init_lr"),
        as_number(num_train_steps, "num_train_steps"),
        as_number(num_warmup_steps, "num_warmup_steps"),
    )
    return BertAdam(schedule, global_clipnorm=CLIP_NORM)
