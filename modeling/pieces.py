"""Compiling the stretches between a layer's matrix products, each once for all layers.

The products are then oneDNN's, which are faster on a CPU than XLA's. A piece keeps only its inputs
for the backward pass, and computes the rest again.
"""

import contextlib
import contextvars
import functools
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import tensorflow as tf

from modeling.lean_ops import needs_gradients
from modeling.types import Tensor

_is_on = contextvars.ContextVar("compiles_pieces", default=False)
_stand_ins: contextvars.ContextVar[Mapping[str, Callable[..., Tensor]]] = contextvars.ContextVar(
    "stand_ins", default=types.MappingProxyType({})
)


@contextlib.contextmanager
def compiling_pieces(is_on: bool) -> Iterator[None]:
    """For tracing a graph that is not compiled as a whole."""
    before = _is_on.set(is_on)
    try:
        yield
    finally:
        _is_on.reset(before)


@contextlib.contextmanager
def replacing_pieces(by_name: Mapping[str, Callable[..., Tensor]]) -> Iterator[None]:
    """For tracing a graph for a runtime that wants the same functions spelled its own way."""
    before = _stand_ins.set(by_name)
    try:
        yield
    finally:
        _stand_ins.reset(before)


class Biased(NamedTuple):
    """A dense layer's output, for a piece to add up. oneDNN adds a bias at half its speed."""

    product: Tensor
    bias: Tensor


def piece(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Marks a function without weights of its own. Only positional arguments get a gradient."""

    def plain(inputs: tuple[Any, ...], **settings: Any) -> Tensor:
        summed = (tf.nn.bias_add(*each) if isinstance(each, Biased) else each for each in inputs)
        return _stand_ins.get().get(function.__name__, function)(*summed, **settings)

    def gradients(upstream: Tensor, inputs: tuple[Any, ...], **settings: Any) -> list[Tensor]:
        with tf.GradientTape() as tape:
            tape.watch(tensors := tf.nest.flatten(inputs))
            result = plain(inputs, **settings)
        return tape.gradient(result, tensors, upstream)

    forward, backward = (
        tf.function(each, jit_compile=True, autograph=False) for each in (plain, gradients)
    )

    @functools.wraps(function)
    def call(*arguments: Any, **settings: Any) -> Tensor:
        if not _is_on.get():
            return plain(arguments, **settings)
        inputs = tf.nest.map_structure(tf.convert_to_tensor, arguments)
        if not needs_gradients():
            return forward(inputs, **settings)

        @tf.custom_gradient
        def compiled(*_: Tensor) -> tuple[Tensor, Callable[[Tensor], list[Tensor]]]:
            # Unwatched, or TensorFlow would derive a backward pass of its own as well.
            result = forward(tf.nest.map_structure(tf.stop_gradient, inputs), **settings)
            return result, lambda up: backward(tf.convert_to_tensor(up), inputs, **settings)

        return compiled(*tf.nest.flatten(inputs))

    return call
