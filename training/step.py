"""One training step: passes over micro-batches, one sum over replicas, clipping, the update."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from data.packing import BATCH_DTYPES, Batch
from modeling.dropout import subkey
from modeling.task_models import TaskModel
from modeling.types import Tensor, Variable
from training.devices import Devices
from training.memory import release_freed_memory
from training.optimizer import CLIP_NORM, BertAdam, WarmupThenDecay


class StepResult(NamedTuple):
    loss: float
    gradient_norm: float
    learning_rate: float


def batch_spec(rank: int) -> dict[str, Any]:
    """Free sizes, so that one trace serves every shape. XLA still compiles for each."""
    return {name: tf.TensorSpec([None] * rank, dtype) for name, dtype in BATCH_DTYPES.items()}


class TrainingStep:
    def __init__(
        self,
        model: TaskModel,
        devices: Devices,
        schedule: WarmupThenDecay,
        seed: int,
        compiles: bool,
    ) -> None:
        self._model = model
        self._devices = devices
        self._schedule = schedule
        self._seed = seed % 2**32
        self._shapes_seen: set[tuple[int, ...]] = set()
        self._weights = model.learned_weights()
        with devices.strategy.scope():
            self._optimizer = BertAdam()
            self._optimizer.build(list(self._weights.values()))

        # Only what runs on one replica is compiled: XLA cannot span the sum over them.
        scalar = tf.TensorSpec([], tf.float32)
        self._compiled_pass = tf.function(
            self.loss_and_gradients,
            [batch_spec(2), tf.TensorSpec([None], tf.float32), tf.TensorSpec([], tf.uint32)],
            jit_compile=compiles,
            autograph=False,
        )
        self._compiled_update = tf.function(self._update, jit_compile=compiles, autograph=False)
        self._graph = tf.function(
            lambda *inputs: devices.run(self._replica_step, *inputs)[0],
            [[batch_spec(3)] * devices.num_replicas, tf.TensorSpec([], tf.int64), scalar],
            autograph=False,
        )

    def __call__(self, shares: Sequence[Batch], step: int, loss_scale: float = 1.0) -> StepResult:
        """Learns from each replica's micro-batches, unless the gradient is not finite."""
        shapes = {share["token_ids"].shape[1:] for share in shares}
        is_new = not shapes <= self._shapes_seen
        if is_new:
            self._shapes_seen |= shapes
            self._graph.get_concrete_function()
            release_freed_memory()
        results = self._graph(list(shares), np.int64(step), np.float32(loss_scale))
        if is_new:
            release_freed_memory()
        return StepResult(*map(float, results))

    def slots(self) -> dict[str, Variable]:
        """The optimizer's state, under its names in a checkpoint."""
        return {
            f"{name}/{slot_name}": slot
            for name, weight in self._weights.items()
            for slot_name, slot in self._optimizer.slots(weight).items()
        }

    def loss_and_gradients(self, batch: Batch, factors: Tensor, key: Tensor) -> list[Tensor]:
        """A micro-batch's share of the step's loss, followed by its gradient for each weight."""
        with tf.GradientTape() as tape:
            losses = self._model.losses(batch, key) * batch["weights"]
            loss = tf.reduce_sum(self._model.sum_terms(losses) * factors)
        gradients = tape.gradient(loss, list(self._weights.values()))
        return [loss, *map(tf.convert_to_tensor, gradients)]

    def _replica_step(self, stack: Batch, step: Tensor, loss_scale: Tensor) -> list[Tensor]:
        # A mean of means is not the batch's mean, so every pass divides by the whole count.
        weights = tf.reshape(stack["weights"], (-1, tf.shape(stack["weights"])[-1]))
        [counts] = self._sum_over_replicas([self._model.sum_terms(weights)])
        factors = tf.math.divide_no_nan(loss_scale, counts)
        replica = tf.distribute.get_replica_context().replica_id_in_sync_group
        key = subkey(subkey(tf.constant(self._seed, tf.uint32), step), replica)

        def one_pass(index: Tensor) -> list[Tensor]:
            batch = {name: arrays[index] for name, arrays in stack.items()}
            return list(self._compiled_pass(batch, factors, subkey(key, index)))

        _, sums = tf.while_loop(
            lambda index, _: index < tf.shape(stack["weights"])[0],
            lambda index, sums: (index + 1, list(map(tf.add, sums, one_pass(index)))),
            (tf.constant(1), one_pass(0)),
            parallel_iterations=1,  # Or several passes would hold their activations at once.
        )
        loss, *gradients = self._sum_over_replicas(sums)
        rate = self._schedule(step)
        return [loss / loss_scale, self._compiled_update(gradients, loss_scale, rate), rate]

    def _sum_over_replicas(self, values: list[Tensor]) -> list[Tensor]:
        if self._devices.num_replicas == 1:
            return values
        return list(tf.distribute.get_replica_context().all_reduce("SUM", values))

    def _update(self, gradients: list[Tensor], loss_scale: Tensor, rate: Tensor) -> Tensor:
        norm = tf.linalg.global_norm(gradients) / loss_scale
        factor = CLIP_NORM / tf.maximum(norm, CLIP_NORM) / loss_scale

        def apply() -> None:
            for gradient, weight in zip(gradients, self._weights.values(), strict=True):
                self._optimizer.update_step(gradient * factor, weight, rate)

        # An overflow is routine in float16. In other types it ends the run, so needs no branch.
        if self._model.compute_dtype == "float16":
            tf.cond(tf.math.is_finite(norm), apply, lambda: None)
        else:
            apply()
        return norm
