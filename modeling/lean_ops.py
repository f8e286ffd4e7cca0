"""GELU, layer normalisation and the softmax over words, with their derivatives written out.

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

_may_learn = contextvars.ContextVar("needs_gradients", default=True)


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


def needs_gradients() -> bool:
    return _may_learn.get()


def _with_own_gradient(function: Callable[[Tensor], WithGradient]) -> Callable[[Tensor], Tensor]:
    differentiable = tf.custom_gradient(function)

    @functools.wraps(function)
    def call(inputs: Tensor) -> Tensor:
        return differentiable(inputs) if needs_gradients() else function(inputs)[0]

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


@tf.custom_gradient
def log_sum_of_exp_logits(
    hidden: Tensor, table: Tensor, bias: Tensor
) -> tuple[Tensor, Callable[[Tensor], tuple[Tensor, ...]]]:
    """For each of `hidden` [T, H], the log of the softmax's denominator over `table` [V, H].

    The derivative scales the factors of size [T, H], and so makes no second tensor of [T, V].
    """
    dtype = hidden.dtype
    logits = tf.cast(tf.matmul(hidden, table, transpose_b=True), tf.float32) + bias
    largest = tf.reduce_max(logits, axis=-1, keepdims=True)
    odds = tf.exp(logits - largest)
    total = tf.reduce_sum(odds, axis=-1, keepdims=True)
    odds = tf.cast(odds, dtype)

    def gradient(upstream: Tensor) -> tuple[Tensor, ...]:
        factor = tf.cast(upstream[:, None] / total, dtype)
        # The bias is one more column of the table, whose input is 1.
        inputs = tf.concat([hidden * factor, factor], axis=1)
        by_word = tf.transpose(tf.transpose(inputs) @ odds)
        return (odds @ table) * factor, by_word[:, :-1], tf.cast(by_word[:, -1], tf.float32)

    return (tf.math.log(total) + largest)[:, 0], gradient


def _mean(values: Tensor) -> Tensor:
    return tf.reduce_mean(values, axis=-1, keepdims=True)
