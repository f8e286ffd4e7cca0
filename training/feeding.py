"""From a step's number to the packed micro-batches of each replica."""

import collections
import concurrent.futures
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
from runtime import hardware
from runtime.devices import Devices

_SAMPLED_EXAMPLES = 4096
_MOST_SHAPES = 4
# So many calls are packed before the devices ask, which hides the reading of a window of records.
_CALLS_AHEAD = 8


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
            [list(map(len, group)) for group in self._groups(step, range(self._num_groups))]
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
            _costs(config, options, devices, stream.extent.tokens),
            1 if devices.needs_static_shapes or devices.has_workers else most_shapes,
        )

    def __call__(self, steps: range) -> tuple[list[Batch], int]:
        """Each own replica's arrays [step, micro-batch, ...], and the real tokens in the steps."""
        by_step = list(map(self._own_micro_batches, steps))
        shares = [stacked(list(map(stacked, share))) for share in zip(*by_step, strict=True)]
        own_tokens = sum(int(np.count_nonzero(share["sequence_ids"])) for share in shares)
        # A worker's tokens stand for the others', whose shares are as large.
        return shares, own_tokens * (self._devices.num_replicas // len(shares))

    def ahead(self, calls: Iterable[range]) -> Iterator[tuple[list[Batch], int]]:
        """Each call's input, packed while earlier calls run."""
        # A TPU's call holds hundreds of steps.
        num_ahead = 1 if self._devices.needs_static_shapes else _CALLS_AHEAD
        packer = concurrent.futures.ThreadPoolExecutor(1)
        packing: collections.deque[concurrent.futures.Future[tuple[list[Batch], int]]]
        packing = collections.deque()
        try:
            for steps in calls:
                packing.append(packer.submit(self, steps))
                if len(packing) > num_ahead:
                    yield packing.popleft().result()
            while packing:
                yield packing.popleft().result()
        finally:
            packer.shutdown(cancel_futures=True)

    def _own_micro_batches(self, step: int) -> list[list[Batch]]:
        """Those of each own replica."""
        own, num_replicas = self._devices.own_replicas, self._devices.num_replicas
        numbers = [number for number in range(self._num_groups) if number % num_replicas in own]
        groups = self._groups(step, numbers)
        return [self._micro_batches(groups[first :: len(own)]) for first in range(len(own))]

    def _micro_batches(self, groups: Sequence[Sequence[Example]]) -> list[Batch]:
        batches = self.layout.micro_batches(groups)
        if not self._devices.needs_static_shapes:
            return batches
        # Room for a step with a row to each example. The empty micro-batches are never run.
        most = math.ceil(self.layout.group_size / self.layout.grids[0].rows) * len(groups)
        empty = {name: np.zeros_like(array) for name, array in batches[0].items()}
        return batches + [empty] * (most - len(batches))

    def _groups(self, step: int, numbers: Sequence[int]) -> list[list[Example]]:
        """Taken together, since each call to decode records has a fixed cost."""
        positions = range(step * self._batch_size, (step + 1) * self._batch_size)
        places = [positions[number :: self._num_groups] for number in numbers]
        examples = iter(self._stream.take(position for each in places for position in each))
        return [[next(examples) for _ in each] for each in places]


def stacked(batches: Sequence[Batch]) -> Batch:
    return {name: np.stack([batch[name] for batch in batches]) for name in batches[0]}


def _costs(config: BertConfig, options: TrainingOptions, devices: Devices, length: int) -> Costs:
    most_tokens = math.inf
    if devices.kind == "CPU":
        most_tokens = hardware.most_tokens_on_a_cpu(config)
    elif devices.kind == "GPU":
        memory, recomputes = hardware.smallest_memory("GPU"), options.recompute_activations
        most_tokens = hardware.most_tokens_on_a_card(config, length, recomputes, memory)
    # Compiling takes as long for a narrow layer as for a wide one, whose tokens cost more.
    narrowness = (hardware.BASE_HIDDEN_SIZE / config.hidden_size) ** 2
    return Costs(
        attention_cost(config),
        devices.hardware.pass_cost,
        devices.hardware.shape_cost * narrowness,
        most_tokens,
        devices.num_replicas,
        devices.hardware.tile,
    )
