"""What computes a model's outputs. Predictors know only this protocol."""

from collections.abc import Iterator, Sequence
from typing import Protocol

import numpy as np

from data.batches.examples import Example
from model_io.trained_model import TrainedModel

# For each example, an array with a row for each of its reads.
Outputs = list[np.ndarray]


class Backend(Protocol):
    model: TrainedModel

    def outputs(self, examples: Sequence[Example]) -> Outputs:
        """The head's logits."""

    def vectors(self, examples: Sequence[Example]) -> Iterator[np.ndarray]:
        """For each example, the last layer's vectors of all its tokens."""

    def sentence_vectors(self, examples: Sequence[Example]) -> np.ndarray:
        """A row for each example, which reads the tokens to pool."""
