"""Running a model over examples: packed, spread over the replicas, and back in order."""

import dataclasses
import functools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from core.parallel import in_parts
from core.progress import Progress
from data.batches.bucketing import row_lengths
from data.batches.examples import Example
from data.batches.packing import BATCH_DTYPES, Batch, BatchShape, MaxSizes, fill_batch, pack
from devices.hardware import HARDWARE
from devices.replicas import Devices
from inference.backend import Outputs
from modeling.flops import attention_cost
from modeling.task_model import TaskModel
from modeling.types import Tensor

# Batches of rows of indices.
Batches = list[list[list[int]]]

# Short texts fill a row of this length well, and attention over it still costs little.
_MIN_ROW_LENGTH = 64
_SAMPLED_EXAMPLES = 512
_WHOLE_EXAMPLES_AT_ONCE = 256


class Inference:
    """Runs a model, or one of its methods. Every worker gets all the outputs."""

    def __init__(
        self, model: TaskModel, devices: Devices, forward: Callable[[Batch], Tensor] | None = None
    ) -> None:
        self._forward = forward or model.evaluation_outputs
        self.model, self._config = model, model.config
        self._devices = devices
        self._graphs = {compiles: self._graph(compiles) for compiles in (False, True)}
        # By a batch's tokens and shortness. The parts of a long file must not each compile.
        self._compiled_shapes: dict[tuple[int, bool], list[BatchShape]] = defaultdict(list)

    def __call__(
        self, examples: Sequence[Example], batch_tokens: int, activity: str | None = None
    ) -> Outputs:
        """Returns the outputs, in batches of about `batch_tokens` over all replicas.

        With an `activity`, progress is shown under that name.
        """
        if not examples:
            return []
        groups = _by_shortness(list(map(len, examples)), self._devices.kind)
        outputs: dict[int, np.ndarray] = {}
        with Progress(activity, len(examples), "examples") as progress:
            for is_short, group in groups.items():
                known = self._compiled_shapes[batch_tokens, is_short]
                members = [examples[index] for index in group]
                num_tokens = sum(map(len, members))
                # A few strays would have another shape in each part of a file.
                are_strays = len(groups) > 1 and num_tokens <= batch_tokens
                compiles = self._devices.compiles(num_tokens, self._config.hidden_size)
                compiles &= not are_strays
                batches, shape = self._plan(members, batch_tokens, known, compiles)
                for place, output in self._outputs(members, batches, shape, compiles):
                    outputs[group[place]] = output
                    progress.update(len(outputs))
        return [outputs[index] for index in range(len(examples))]

    def of(self, method: Callable[[Batch], Tensor]) -> "Inference":
        """Returns one that runs another method of the model, on the same devices."""
        return Inference(self.model, self._devices, method)

    def at_every_token(
        self, examples: Sequence[Example], batch_tokens: int
    ) -> Iterator[np.ndarray]:
        """Yields the outputs at all of each example's tokens, whatever its output positions."""
        for part in in_parts(examples, _WHOLE_EXAMPLES_AT_ONCE):
            whole = [
                Example(each.token_ids, each.segment_ids, np.arange(len(each))) for each in part
            ]
            yield from self(whole, batch_tokens)

    def _outputs(
        self, examples: Sequence[Example], batches: Batches, shape: BatchShape, compiles: bool
    ) -> Iterator[tuple[int, np.ndarray]]:
        """Yields each example's index, with its output."""
        for shares in in_parts(batches, self._devices.num_replicas):
            filled = [
                fill_batch([[examples[index] for index in row] for row in shares[own]], shape)
                for own in self._devices.own_replicas
            ]
            for share, result in zip(shares, self._graphs[compiles](filled), strict=True):
                indices = [index for row in share for index in row]
                for index, output in zip(indices, result.numpy(), strict=False):
                    yield index, output[: len(examples[index].output_positions)].copy()

    def _plan(
        self, examples: Sequence[Example], all_tokens: int, known: list[BatchShape], compiles: bool
    ) -> tuple[Batches, BatchShape]:
        """Packs batches in one of the `known` shapes, or in a new one that is added to them."""
        replicas = self._devices.num_replicas
        batch_tokens, longest = all_tokens // replicas, max(map(len, examples))
        # Shapes often differ only in their room for examples, and then share one packing.
        plan = functools.cache(functools.partial(_plan_batches, examples, replicas=replicas))
        for shape in known:
            if compiles and shape.row_length >= longest:
                batches, needed = plan(shape.row_length, shape.rows)
                if np.less_equal(dataclasses.astuple(needed), dataclasses.astuple(shape)).all():
                    return batches, shape
        row_length = _best_row_length(examples, batch_tokens, attention_cost(self._config))
        if self._devices.needs_static_shapes:
            row_length = row_lengths(row_length, self._devices.hardware.tile)[0]
        batches, shape = plan(row_length, batch_tokens // row_length)
        if compiles and len(batches) > replicas:  # A lone batch may be too small for later calls.
            known.append(shape := _with_room_to_spare(shape))
        return batches, shape

    def _graph(self, compiles: bool) -> Callable[..., Any]:
        devices = self._devices
        # The closures hold no reference to self, which would make a cycle and keep the weights.
        forward = devices.graph_of(self._forward, self._config, compiles, gradients=False)

        def on_replica(batch: Batch) -> Tensor:
            outputs = forward(batch)
            if devices.has_workers:
                return tf.distribute.get_replica_context().all_gather(outputs[None], axis=0)
            return outputs

        def on_all(shares: list[Batch]) -> list[Tensor]:
            results = devices.run(on_replica, shares)
            return tf.unstack(results[0], devices.num_replicas) if devices.has_workers else results

        # With free sizes, one trace serves every shape. XLA still compiles for each.
        spec = {name: tf.TensorSpec([None, None], dtype) for name, dtype in BATCH_DTYPES.items()}
        free = [[spec] * len(devices.own_replicas)]
        graph: Callable[..., Any] = tf.function(
            on_all, None if devices.needs_static_shapes else free, autograph=False
        )
        return graph


def _by_shortness(lengths: list[int], device_kind: str) -> dict[bool, list[int]]:
    """Splits the indices into those of examples that get short rows of their own, and the others.

    Else a few long texts would make every row long. Only on a CPU does that repay one more shape.
    """
    short_tokens = sum(length for length in lengths if length <= _MIN_ROW_LENGTH)
    is_mixed = max(lengths) > 2 * _MIN_ROW_LENGTH and 2 * short_tokens > sum(lengths)
    groups = defaultdict(list)
    for index, length in enumerate(lengths):
        groups[is_mixed and device_kind == "CPU" and length <= _MIN_ROW_LENGTH].append(index)
    return groups


def _best_row_length(examples: Sequence[Example], batch_tokens: int, attention: float) -> int:
    """Returns the row length whose padding and attention cost least on a sample."""
    longest, total = max(map(len, examples)), sum(map(len, examples))
    if total <= max(longest, _MIN_ROW_LENGTH):
        return total
    sample = examples[:: math.ceil(len(examples) / _SAMPLED_EXAMPLES)]

    def cost(row_length: int) -> float:
        batches, shape = _plan_batches(sample, row_length, batch_tokens // row_length, 1)
        return len(batches) * shape.rows * row_length * (1 + attention * row_length)

    lengths = row_lengths(longest, HARDWARE["CPU"].tile)
    offers = (length for length in lengths if length <= min(batch_tokens, total))
    return min([longest, *offers], key=cost)


def _plan_batches(
    examples: Sequence[Example], row_length: int, max_rows: int, replicas: int
) -> tuple[Batches, BatchShape]:
    """Returns as many batches for each replica, and the smallest shape that holds them."""
    max_sizes, rows = MaxSizes.of(examples), pack(map(len, examples), row_length)
    num_batches = replicas * math.ceil(len(rows) / replicas / max(1, max_rows))
    # Dealt like cards, so that every batch has about as many examples.
    batches = [rows[start::num_batches] for start in range(num_batches)]
    slots = max(sum(map(len, batch)) for batch in batches)
    return batches, BatchShape(
        len(batches[0]), row_length, slots, max_sizes.output_positions, max_sizes.targets
    )


def _with_room_to_spare(shape: BatchShape) -> BatchShape:
    """Adds slots, so that the next part is likely to fit too. Only the head computes them."""
    # A model that scores itself has a target for each output position.
    output_positions = (
        shape.output_positions
        if shape.output_positions == shape.targets
        else _quarter_more(shape.output_positions)
    )
    return dataclasses.replace(
        shape, examples=_quarter_more(shape.examples), output_positions=output_positions
    )


def _quarter_more(count: int) -> int:
    return count + count // 4
