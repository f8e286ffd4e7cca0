"""From a step's number to the packed micro-batches of each replica."""

import concurrent.futures
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from core.shared_options import TrainingOptions
from data.batches.examples import Example
from data.batches.layout import Costs, plan_layout
from data.batches.order import ExampleStream
from data.batches.packing import Batch
from modeling.config import BertConfig
from modeling.operations import attention_cost
from runtime.devices import Devices

_SAMPLED_EXAMPLES = 4096
_MOST_SHAPES = 4

# Measured with BERT-Base on a CPU, in the time that one token takes.
_MICRO_BATCH_COST = 80
_COMPILING_COST = 5000
_BASE_HIDDEN_SIZE = 768
# A CPU gains little from a larger pass than BERT-Base's on 1,280 tokens, so memory is spared.
_CPU_ACTIVATIONS = 1280 * 12 * _BASE_HIDDEN_SIZE
_CPU_FEWEST_TOKENS = 768


class Feeder:
    def __init__(
        self,
        stream: ExampleStream,
        config: BertConfig,
        options: TrainingOptions,
        devices: Devices,
        num_steps: int,
    ) -> None:
        self._stream = stream
        self._devices = devices
        self._batch_size = options.train_batch_size
        self._num_groups = devices.num_replicas * options.gradient_accumulation_steps

        # Always the first steps, so that a resumed run and every worker settle on one layout.
        num_sampled = min(num_steps, math.ceil(_SAMPLED_EXAMPLES / self._batch_size))
        sample = [
            [list(map(len, self._group(step, group))) for group in range(self._num_groups)]
            for step in range(num_sampled)
        ]
        tokens_a_step = sum(sum(map(sum, step)) for step in sample) / num_sampled
        self.compiles = devices.compiles(tokens_a_step * num_steps, config.hidden_size)
        most_shapes = _MOST_SHAPES if self.compiles else None
        self.layout = plan_layout(
            sample,
            stream.extent,
            math.ceil(self._batch_size / self._num_groups),
            num_steps,
            _costs(config, devices),
            1 if devices.needs_static_shapes or devices.has_workers else most_shapes,
        )

    def __call__(self, steps: range) -> tuple[list[Batch], int]:
        """Each own replica's arrays [step, micro-batch, ...], and the real tokens in the steps."""
        by_step = [
            [self._micro_batches(step, replica) for replica in self._devices.own_replicas]
            for step in steps
        ]
        shares = [stacked(list(map(stacked, share))) for share in zip(*by_step, strict=True)]
        own_tokens = sum(int(np.count_nonzero(share["sequence_ids"])) for share in shares)
        # A worker's tokens stand for the others', whose shares are as large.
        return shares, own_tokens * (self._devices.num_replicas // len(shares))

    def ahead(self, calls: Iterable[range]) -> Iterator[tuple[list[Batch], int]]:
        """Each call's input, packed while the call before it runs."""
        with concurrent.futures.ThreadPoolExecutor(1) as packer:
            packing = (packer.submit(self, steps) for steps in calls)
            # Taking them in pairs submits the next call before this one is handed over.
            for ready, _ in itertools.pairwise(itertools.chain(packing, [None])):
                assert ready is not None
                yield ready.result()

    def _micro_batches(self, step: int, replica: int) -> list[Batch]:
        numbers = range(replica, self._num_groups, self._devices.num_replicas)
        batches = self.layout.micro_batches([self._group(step, number) for number in numbers])
        if not self._devices.needs_static_shapes:
            return batches
        # Room for a step with a row to each example. The empty micro-batches are never run.
        most = math.ceil(self.layout.group_size / self.layout.grids[0].rows) * len(numbers)
        empty = {name: np.zeros_like(array) for name, array in batches[0].items()}
        return batches + [empty] * (most - len(batches))

    def _group(self, step: int, number: int) -> list[Example]:
        positions = range(step * self._batch_size, (step + 1) * self._batch_size)
        return self._stream.take(positions[number :: self._num_groups])


def stacked(batches: Sequence[Batch]) -> Batch:
    return {name: np.stack([batch[name] for batch in batches]) for name in batches[0]}


def _costs(config: BertConfig, devices: Devices) -> Costs:
    hidden = config.hidden_size
    attention = attention_cost(config)
    # Compiling takes as long for a narrow layer as for a wide one, whose tokens cost more.
    compiling = _COMPILING_COST * (_BASE_HIDDEN_SIZE / hidden) ** 2
    if devices.kind != "CPU":
        return Costs(attention, _MICRO_BATCH_COST, compiling)
    most_tokens = max(_CPU_FEWEST_TOKENS, _CPU_ACTIVATIONS / (config.num_hidden_layers * hidden))
    return Costs(attention, _MICRO_BATCH_COST, compiling, most_tokens)
