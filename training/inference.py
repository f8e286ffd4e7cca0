"""Running a model over examples: packed, spread over the replicas, and back in order."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from data.examples import Example
from data.packing import BatchShape, Extent, fill_batch, pack
from modeling.task_models import TaskModel
from training.devices import Devices
from training.progress import Progress
from training.step import batch_spec

# For each example, an array with a row for each of its reads.
Outputs = list[np.ndarray]

# Short texts fill a row of this length well, and attention over it still costs little.
_SHORTEST_ROW = 64


class Inference:
    def __init__(self, model: TaskModel, devices: Devices) -> None:
        self._model = model
        self._devices = devices
        self._graphs = {compiles: self._graph(compiles) for compiles in (False, True)}

    def __call__(
        self, examples: Sequence[Example], batch_tokens: int, activity: str | None = None
    ) -> Outputs:
        """The model's outputs, in batches of about `batch_tokens` over all replicas.

        With an `activity`, progress is shown under that name.
        """
        if not examples:
            return []
        replicas = self._devices.num_replicas
        num_tokens = sum(map(len, examples))
        compiles = self._devices.compiles(num_tokens)
        row_length = max(*map(len, examples), min(_SHORTEST_ROW, num_tokens))
        rows = pack(map(len, examples), row_length)
        num_calls = math.ceil(len(rows) / replicas / max(1, batch_tokens // row_length // replicas))
        # Dealt like cards, so that every batch has about as many examples.
        batches = [rows[start :: num_calls * replicas] for start in range(num_calls * replicas)]
        extent = Extent.of(examples)
        most_examples = max(sum(map(len, batch)) for batch in batches)
        shape = BatchShape(len(batches[0]), row_length, most_examples, extent.reads, extent.targets)

        outputs: dict[int, np.ndarray] = {}
        with Progress(activity, len(examples), "examples") as progress:
            for start in range(0, len(batches), replicas):
                shares = batches[start : start + replicas]
                filled = [
                    fill_batch([[examples[index] for index in row] for row in share], shape)
                    for share in shares
                ]
                for share, result in zip(shares, self._graphs[compiles](filled), strict=True):
                    indices = [index for row in share for index in row]
                    for index, output in zip(indices, result.numpy(), strict=False):
                        outputs[index] = output[: len(examples[index].reads)].copy()
                progress.update(len(outputs))
        return [outputs[index] for index in range(len(examples))]

    def _graph(self, compiles: bool) -> Callable[..., Any]:
        forward = tf.function(
            lambda batch: self._model(batch), jit_compile=compiles, autograph=False
        )
        graph: Callable[..., Any] = tf.function(
            # A tf.function handed straight to a strategy is traced anew for each call.
            lambda shares: self._devices.run(lambda batch: forward(batch), shares),
            [[batch_spec(2)] * self._devices.num_replicas],
            autograph=False,
        )
        return graph
