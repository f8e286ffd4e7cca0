"""What computes a model's outputs. Predictors know only this protocol."""

from collections.abc import Iterator, Sequence
from typing import Protocol

import numpy as np

from data.batches.examples import Example
from model_io.trained_model import TrainedModel

# For each example, an array with a row for each of its output positions.
Outputs = list[np.ndarray]


class Backend(Protocol):
    model: TrainedModel

    def outputs(self, examples: Sequence[Example]) -> Outputs:
        """Returns the head's logits."""

    def vectors(self, examples: Sequence[Example]) -> Iterator[np.ndarray]:
        """Yields for each example the last layer's vectors of all its tokens."""

    def sentence_vectors(self, examples: Sequence[Example]) -> np.ndarray:
        """Returns a sentence embedding for each example, pooled over its output positions."""
