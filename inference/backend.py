"""What computes a model's outputs. Predictors know only this protocol."""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence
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


def run_pooled(run: Callable[[Sequence[Example]], Outputs], examples: Sequence[Example]) -> Outputs:
    """Returns the examples' outputs. A document's are pooled, as in modeling/documents.py."""
    groups = [each.sequences() if each.is_document else [each] for each in examples]
    outputs = iter(run(list(itertools.chain.from_iterable(groups))))
    return [pooled(list(itertools.islice(outputs, len(group)))) for group in groups]


def pooled(windows: Outputs) -> np.ndarray:
    """Returns each output's highest value. A lone one is midway between that and its lowest."""
    if len(windows) == 1:
        return windows[0]
    highest = np.max(windows, axis=0)
    return np.asarray((highest + np.min(windows, axis=0)) / 2 if highest.size == 1 else highest)


def backend_for(model: TrainedModel, xla: str = "off", threads: int | None = None) -> Backend:
    """Returns ONNX Runtime's backend for an export, and else TensorFlow's.

    Without XLA one graph serves every length, so no call waits for a compiler.
    TensorFlow takes `threads` only if it has not yet computed anything.
    """
    if model.stored.is_export:
        from inference.onnx_backend import OnnxBackend

        return OnnxBackend(model, threads)
    import tensorflow as tf

    from inference.tensorflow_backend import TensorFlowBackend

    if threads:
        with contextlib.suppress(RuntimeError):
            tf.config.threading.set_intra_op_parallelism_threads(threads)
    return TensorFlowBackend(model, xla)
