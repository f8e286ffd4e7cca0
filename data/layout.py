"""Choosing the few batch shapes that a training run uses.

XLA compiles once for each shape, while the rows that a step needs vary. So the run settles on
one row length and a few row counts, judged on a sample of its own steps. A step that fits none
of them is split into micro-batches: no example is dropped or put off.
"""

import dataclasses
import itertools
import math
from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from data.examples import Example
from data.packing import Batch, BatchShape, Extent, fill_batch, pack

Item = TypeVar("Item")

_MOST_ROW_COUNTS_TRIED = 12


@dataclasses.dataclass(frozen=True)
class Costs:
    """What a layout pays, in units of one token's passage through the dense layers."""

    # Attention adds this much to a token's cost for each position in its row.
    attention: float
    # Every micro-batch pays this, for reading the weights and adding up their gradients.
    micro_batch: float
    # Every shape pays this once, for compiling.
    shape: float
    # A group with more tokens than this is split, to bound the memory of its activations.
    most_tokens: float = math.inf


@dataclasses.dataclass(frozen=True)
class Layout:
    """The shapes on offer. Without `row_counts`, each step has just the rows it needs."""

    row_length: int
    row_counts: tuple[int, ...]
    group_size: int
    # The examples that a micro-batch has room for. The head computes empty slots too.
    slots: int
    extent: Extent
    costs: Costs

    def micro_batches(self, groups: Sequence[Sequence[Example]]) -> list[Batch]:
        """Micro-batches of one shape that hold all the groups' examples, no two groups in one."""
        packed = [
            [[group[index] for index in row] for row in pack(map(len, group), self.row_length)]
            for group in groups
        ]
        count = self._row_count(packed)
        shape = self.shape(count)
        parts = [part for rows in packed for part in _dealt(rows, count, self.slots)]
        return [fill_batch(part, shape) for part in parts or [[]]]

    def shape(self, rows: int) -> BatchShape:
        return BatchShape(rows, self.row_length, self.slots, self.extent.reads, self.extent.targets)

    def fitted_to(self, sampled_steps: Sequence[Sequence[Sequence[int]]]) -> "Layout":
        """With no more slots than the fullest micro-batch of these steps needs."""
        slots = 1
        for step in sampled_steps:
            packed = [pack(lengths, self.row_length) for lengths in step]
            count = self._row_count(packed)
            parts = (part for rows in packed for part in _dealt(rows, count, self.group_size))
            slots = max(slots, *(sum(map(len, part)) for part in parts))
        return dataclasses.replace(self, slots=slots)

    def _row_count(self, packed: Sequence[Sequence[object]]) -> int:
        needs = np.array([[len(rows) for rows in packed]])
        return min(
            self.row_counts or _fitting_counts(needs, self.row_length, self.costs),
            key=lambda count: _step_costs(needs, count, self.row_length, self.costs)[0],
        )


def _dealt(rows: list[list[Item]], count: int, slots: int) -> list[list[list[Item]]]:
    """The rows dealt like cards, into the fewest parts of `count` rows and `slots` examples."""
    rows = [row[start : start + slots] for row in rows for start in range(0, len(row), slots)]
    num_parts = math.ceil(len(rows) / count)
    while any(sum(map(len, rows[start::num_parts])) > slots for start in range(num_parts)):
        num_parts += 1
    return [rows[start::num_parts] for start in range(num_parts)]


def _fitting_counts(needs: np.ndarray, row_length: int, costs: Costs) -> list[int]:
    """The row counts that hold each step's largest group in as few equal parts as memory allows."""
    rows = np.maximum(needs.max(axis=1), 1)
    parts = np.ceil(rows / max(1, min(costs.most_tokens / row_length, rows.max()) // 1))
    return [int(count) for count in np.unique(np.ceil(rows / parts))]


def _step_costs(needs: np.ndarray, count: int, row_length: int, costs: Costs) -> np.ndarray:
    """Each step's cost with `count` rows a micro-batch, given its groups' needs [steps, groups]."""
    return np.ceil(needs / count).sum(axis=1) * (count * row_length + costs.micro_batch)


def plan_layout(
    sampled_steps: Sequence[Sequence[Sequence[int]]],
    extent: Extent,
    group_size: int,
    num_steps: int,
    costs: Costs,
    max_shapes: int | None,
) -> Layout:
    """The cheapest layout for steps like the sampled ones: [step][group][example] lengths.

    `max_shapes` is None when nothing is compiled, and shapes are free.
    """
    offers = []
    for row_length in _row_lengths(extent.tokens):
        needs = np.array([[len(pack(g, row_length)) for g in step] for step in sampled_steps])
        step_costs = {
            count: _step_costs(needs, count, row_length, costs)
            for count in _fitting_counts(needs, row_length, costs)
        }
        scale = num_steps * (1 + costs.attention * row_length)
        for counts in _row_count_sets(list(step_costs), max_shapes):
            cheapest = np.min([step_costs[count] for count in counts or step_costs], axis=0)
            offers.append((scale * cheapest.mean() + len(counts) * costs.shape, row_length, counts))
    _, row_length, counts = min(offers)
    return Layout(row_length, counts, group_size, group_size, extent, costs).fitted_to(
        sampled_steps
    )


def _row_lengths(longest: int) -> list[int]:
    """Longer rows fill better, but attention costs more in them."""
    shortest = 8 * math.ceil(longest / 8)
    return list(range(shortest, max(shortest, 256) + 1, 8))


def _row_count_sets(counts: list[int], max_shapes: int | None) -> list[tuple[int, ...]]:
    if max_shapes is None:
        return [()]
    # Thinned from the top, so that the largest need always has a shape to itself.
    counts = counts[:: -math.ceil(len(counts) / _MOST_ROW_COUNTS_TRIED)][::-1]
    return [
        chosen
        for size in range(1, max_shapes + 1)
        for chosen in itertools.combinations(counts, size)
    ]
