"""Packing examples side by side into rows, so that padding is not computed."""

import bisect
import collections
import dataclasses
from collections.abc import Iterable, Sequence

import numpy as np

from data.examples import Example

Batch = dict[str, np.ndarray]

# A batch's arrays. All but the last two hold integers.
BATCH_DTYPES = {
    "token_ids": "int32",  # [rows, row_length], like the next three
    "segment_ids": "int32",
    "position_ids": "int32",
    "sequence_ids": "int32",  # 0 on padding
    "reads": "int32",  # [examples, reads]: indices into the flattened rows
    "read_mask": "int32",
    "targets": "float32",  # [examples, targets]
    "weights": "float32",  # 0 where there is no target
}


@dataclasses.dataclass(frozen=True)
class BatchShape:
    rows: int
    row_length: int
    examples: int
    reads: int
    targets: int


@dataclasses.dataclass(frozen=True)
class Extent:
    """The most tokens, reads and targets that any example of a data set has."""

    tokens: int
    reads: int
    targets: int

    @classmethod
    def of(cls, examples: Sequence[Example]) -> "Extent":
        return cls(
            max(map(len, examples)),
            max(1, max(len(example.reads) for example in examples)),
            max(1, max(len(example.targets) for example in examples)),
        )


def pack(lengths: Iterable[int], row_length: int) -> list[list[int]]:
    """Rows of indices into `lengths`. A row takes the longest that still fits, until none does."""
    waiting: dict[int, collections.deque[int]] = collections.defaultdict(collections.deque)
    for index, length in enumerate(lengths):
        waiting[length].append(index)
    sizes = sorted(waiting)
    if sizes and sizes[-1] > row_length:
        raise ValueError(f"a sequence of {sizes[-1]} tokens cannot fit a row of {row_length}")
    rows = []
    while sizes:
        row = []
        room = row_length
        while fitting := bisect.bisect_right(sizes, room):
            size = sizes[fitting - 1]
            row.append(waiting[size].popleft())
            room -= size
            if not waiting[size]:
                del sizes[fitting - 1]
        rows.append(row)
    return rows


def fill_batch(rows: Sequence[Sequence[Example]], shape: BatchShape) -> Batch:
    """The arrays for some packed rows. Examples take their slots in reading order."""
    sizes = [(shape.rows, shape.row_length)] * 4
    sizes += [(shape.examples, shape.reads)] * 2 + [(shape.examples, shape.targets)] * 2
    batch = {
        name: np.zeros(size, dtype)
        for (name, dtype), size in zip(BATCH_DTYPES.items(), sizes, strict=True)
    }
    counting = np.arange(shape.row_length)
    slot = 0
    for row_index, row in enumerate(rows):
        start = 0
        for example in row:
            tokens = (row_index, slice(start, start + len(example)))
            batch["token_ids"][tokens] = example.token_ids
            batch["segment_ids"][tokens] = example.segment_ids
            reads = (slot, slice(len(example.reads)))
            batch["reads"][reads] = example.reads + (row_index * shape.row_length + start)
            batch["read_mask"][reads] = 1
            targets = (slot, slice(len(example.targets)))
            batch["targets"][targets] = example.targets
            batch["weights"][targets] = 1 if example.weights is None else example.weights
            for length in example.lengths or (len(example),):
                batch["position_ids"][row_index, start : start + length] = counting[:length]
                batch["sequence_ids"][row_index, start : start + length] = start + 1
                start += length
            slot += 1
    return batch
