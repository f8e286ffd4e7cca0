"""GELU and layer normalisation with their derivatives written out.

Automatic differentiation keeps every intermediate value for the backward pass. These keep one
tensor each, which saves about a third of a layer's activations. They compute in float32.
"""

import contextlib
import contextvars
import functools
import math
from collections.abc import Callable, Iterator

import tensorflow as tf

from modeling.types import Tensor

WithGradient = tuple[Tensor, Callable[[Tensor], Tensor]]

_TANH_SCALE = math.sqrt(2 / math.pi)
_CUBIC = 0.044715

_may_learn = contextvars.ContextVar("may_learn", default=True)


@contextlib.contextmanager
def forward_only() -> Iterator[None]:
    """For tracing a graph that nothing learns from.

    TensorFlow never forgets a written-out derivative, nor the graph and the weights behind it.
    """
    before = _may_learn.set(False)
    try:
        yield
    finally:
        _may_learn.reset(before)


def _with_own_gradient(function: Callable[[Tensor], WithGradient]) -> Callable[[Tensor], Tensor]:
    differentiable = tf.custom_gradient(function)

    @functools.wraps(function)
    def call(inputs: Tensor) -> Tensor:
        return differentiable(inputs) if _may_learn.get() else function(inputs)[0]

    return call


# Each derivative spells the argument of tanh or erf differently from its function. XLA would
# otherwise see one value, and store it instead of computing it twice.
@_with_own_gradient
def tanh_gelu(inputs: Tensor) -> WithGradient:
    def gradient(upstream: Tensor) -> Tensor:
        x = tf.cast(inputs, tf.float32)
        tanh = tf.tanh(x * (_TANH_SCALE + _TANH_SCALE * _CUBIC * x * x))
        slope = _TANH_SCALE + 3 * _TANH_SCALE * _CUBIC * x * x
        return upstream * tf.cast(0.5 * (1 + tanh) * (1 + x * (1 - tanh) * slope), inputs.dtype)

    x = tf.cast(inputs, tf.float32)
    gelu = 0.5 * x * (1 + tf.tanh(_TANH_SCALE * (x + _CUBIC * x * x * x)))
    return tf.cast(gelu, inputs.dtype), gradient


@_with_own_gradient
def erf_gelu(inputs: Tensor) -> WithGradient:
    def gradient(upstream: Tensor) -> Tensor:
        x = tf.cast(inputs, tf.float32)
        below = 0.5 - 0.5 * tf.math.erf(x * -math.sqrt(0.5))
        density = tf.exp(-0.5 * x * x) * (2 * math.pi) ** -0.5
        return upstream * tf.cast(below + x * density, inputs.dtype)

    x = tf.cast(inputs, tf.float32)
    return tf.cast((0.5 + 0.5 * tf.math.erf(x * math.sqrt(0.5))) * x, inputs.dtype), gradient


def standardize(values: Tensor, epsilon: float) -> Tensor:
    """Each vector with mean 0 and variance 1."""

    @_with_own_gradient
    def forward(x: Tensor) -> WithGradient:
        centred = x - _mean(x)
        scale = tf.math.rsqrt(_mean(centred * centred) + epsilon)
        standard = centred * scale

        def gradient(upstream: Tensor) -> Tensor:
            return scale * (upstream - _mean(upstream) - standard * _mean(upstream * standard))

        return standard, gradient

    return forward(tf.cast(values, tf.float32))


def _mean(values: Tensor) -> Tensor:
    return tf.reduce_mean(values, axis=-1, keepdims=True)
