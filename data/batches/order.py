"""Which examples a step learns from: a pure function of the seed and the step.

That is what lets a resumed run equal an unbroken one without replaying its input.
"""

import dataclasses
import functools
from collections.abc import Iterable, Sequence
from typing import Any, Protocol

import numpy as np

from core.parallel import in_parts
from data.batches.examples import Example
from data.batches.packing import MaxSizes


class ExampleStream(Protocol):
    """An endless run of shuffled epochs. Step t takes positions [t * batch, (t + 1) * batch)."""

    max_sizes: MaxSizes
    # For a row of the data that is several examples. A batch and an epoch are counted in rows.
    examples_per_row: int = 1
    # The most that `windows` makes of one example.
    max_windows: int = 1

    def __len__(self) -> int:
        """Returns the number of examples in an epoch."""

    def fetch(self, positions: Iterable[int]) -> Any:
        """Reads the examples at these positions, as far as that needs files or TensorFlow."""
        return list(positions)

    def examples(self, fetched: Any) -> list[Example]:
        """Decodes what was fetched into examples. Safe to call in a forked worker."""

    def windows(self, example: Example, slot: int) -> list[Example]:
        """Returns what is packed for the example, which has this place in its step."""
        return [example]

    def used_token_ids(self) -> np.ndarray | None:
        """Returns every id that an example can have, if that is known."""
        return None

    def take(self, positions: Iterable[int]) -> list[Example]:
        return self.examples(self.fetch(positions))


def shuffled(size: int, *seeds: int) -> np.ndarray:
    # NumPy freezes the draws of RandomState, and not those of its newer generators.
    return np.random.RandomState([seed % 2**32 for seed in seeds]).permutation(size)


def token_ids_of(examples: Iterable[Example]) -> np.ndarray:
    parts = (np.concatenate([each.token_ids for each in part]) for part in in_parts(examples))
    return np.unique(np.concatenate(list(map(np.unique, parts))))


class ShuffledExamples(ExampleStream):
    """Examples held in memory, all shuffled anew for each epoch."""

    def __init__(self, examples: Sequence[Example], seed: int) -> None:
        self.max_sizes = MaxSizes.of(examples)
        self._examples = examples
        self._order = functools.lru_cache(2)(lambda epoch: shuffled(len(examples), seed, epoch))

    def __len__(self) -> int:
        return len(self._examples)

    def used_token_ids(self) -> np.ndarray:
        return token_ids_of(self._examples)

    def examples(self, fetched: list[int]) -> list[Example]:
        places = (divmod(position, len(self)) for position in fetched)
        return [self._examples[self._order(epoch)[index]] for epoch, index in places]


class ShuffledDocuments(ShuffledExamples):
    """Documents, whose windows are packed apart, with the targets of modeling/documents.py."""

    def __init__(self, examples: Sequence[Example], seed: int) -> None:
        super().__init__(examples, seed)
        lengths = [example.lengths or [len(example)] for example in examples]
        self.max_windows = max(map(len, lengths))
        self.max_sizes = MaxSizes(max(map(max, lengths)), 1, self.max_sizes.targets + 2)

    def windows(self, example: Example, slot: int) -> list[Example]:
        windows = example.sequences()
        weights = np.ones(len(example.targets)) if example.weights is None else example.weights
        targets = np.concatenate([example.targets, [slot + 1, len(windows)]])
        shares = np.concatenate([weights, [0, 0]]) / len(windows)
        return [dataclasses.replace(each, targets=targets, weights=shares) for each in windows]
