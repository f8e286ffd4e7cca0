"""From a step's number to the packed micro-batches of each replica."""

import math

import numpy as np

from data.examples import Example
from data.layout import Costs, plan_layout
from data.order import ExampleStream
from data.packing import Batch
from modeling.config import BertConfig
from options.common import TrainingOptions
from training.devices import Devices

_SAMPLED_EXAMPLES = 4096
_MOST_SHAPES = 4

# Measured with BERT-Base on a CPU, in the time that one token takes.
_MICRO_BATCH_COST = 200
_COMPILING_COST = 5000
_BASE_HIDDEN_SIZE = 768
# A CPU gains nothing from a larger pass than BERT-Base's on 4,096 tokens, so memory is spared.
_CPU_ACTIVATIONS = 4096 * 12 * _BASE_HIDDEN_SIZE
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
        self._batch_size = options.train_batch_size
        self._num_replicas = devices.num_replicas
        self._num_groups = devices.num_replicas * options.gradient_accumulation_steps

        # Always the first steps, so that a resumed run settles on the same layout.
        num_sampled = min(num_steps, math.ceil(_SAMPLED_EXAMPLES / self._batch_size))
        sample = [
            [[len(example) for example in group] for group in self._groups(step)]
            for step in range(num_sampled)
        ]
        tokens_a_step = sum(sum(map(sum, step)) for step in sample) / num_sampled
        self.compiles = devices.compiles(tokens_a_step * num_steps)
        self.layout = plan_layout(
            sample,
            stream.extent,
            math.ceil(self._batch_size / self._num_groups),
            num_steps,
            _costs(config, devices),
            (1 if devices.kind == "TPU" else _MOST_SHAPES) if self.compiles else None,
        )

    def __call__(self, step: int) -> tuple[list[Batch], int]:
        """Each replica's micro-batches, stacked on a first axis, and the step's real tokens."""
        groups = self._groups(step)
        shares = []
        for replica in range(self._num_replicas):
            parts = self.layout.micro_batches(groups[replica :: self._num_replicas])
            shares.append({name: np.stack([part[name] for part in parts]) for name in parts[0]})
        return shares, sum(len(example) for group in groups for example in group)

    def _groups(self, step: int) -> list[list[Example]]:
        batch = self._stream.take(range(step * self._batch_size, (step + 1) * self._batch_size))
        return [batch[group :: self._num_groups] for group in range(self._num_groups)]


def _costs(config: BertConfig, devices: Devices) -> Costs:
    hidden = config.hidden_size
    dense_products = 4 * hidden + 2 * config.intermediate_size
    # Attention makes two products with each position, and its small matrices run at half speed.
    attention = 4 / dense_products
    # Compiling takes as long for a narrow layer as for a wide one, whose tokens cost more.
    compiling = _COMPILING_COST * (_BASE_HIDDEN_SIZE / hidden) ** 2
    if devices.kind != "CPU":
        return Costs(attention, _MICRO_BATCH_COST, compiling)
    most_tokens = max(_CPU_FEWEST_TOKENS, _CPU_ACTIVATIONS / (config.num_hidden_layers * hidden))
    return Costs(attention, _MICRO_BATCH_COST, compiling, most_tokens)
