"""Attention and Add & Norm, spelled so that XLA's GPU kernels move the fewest bytes.

They equal the functions that they replace. Left to itself, XLA stores each dropout mask and float32
intermediate for the backward pass. These recompute them inside the kernels that need them, and a
barrier keeps XLA from merging the two computations again. `python -m benchmarks.gpu` shows the
effect of any change.
"""

import functools

import tensorflow as tf
from tensorflow.compiler.tf2xla.python import xla

from modeling.attention import MASKED_SCORE, merge_heads, scaled_dot_product_attention, split_heads
from modeling.dropout import is_kept, mask_keys
from modeling.fused_ops import Op, WithGradient, custom_gradient, layer_norm
from modeling.layers import add_and_norm
from modeling.types import Tensor

_sum = functools.partial(tf.reduce_sum, axis=-1, keepdims=True)
_mean = functools.partial(tf.reduce_mean, axis=-1, keepdims=True)
_float32 = functools.partial(tf.cast, dtype=tf.float32)


def _barrier(*tensors: Tensor) -> list[Tensor]:
    """Returns the tensors, which XLA must store as they are and cannot see behind."""
    results = xla.optimization_barrier(*tensors)
    return [tf.ensure_shape(new, old.shape) for new, old in zip(results, tensors, strict=True)]


def _dropout(values: Tensor, rate: float, key: Tensor) -> Tensor:
    if key is None or rate == 0:
        return values
    # Triton's softmax and normalization kernels take in integer arithmetic only if it is signed.
    rows, columns = _barrier(*(tf.bitcast(each, tf.int32) for each in mask_keys(values, key)))
    return tf.where(is_kept(rows, columns, rate), values * (1 / (1 - rate)), 0.0)


def _again(key: Tensor, *tensors: Tensor) -> list[Tensor]:
    """Passes a dropout key, which may be None, and tensors through one barrier."""
    return [None, *_barrier(*tensors)] if key is None else _barrier(key, *tensors)


def _attention(
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    *,
    visible: Tensor,
    num_heads: int,
    rate: float,
    key: Tensor,
) -> Tensor:
    queries, keys, values = (
        split_heads(each, visible, num_heads) for each in (queries, keys, values)
    )
    scores = tf.matmul(queries, keys, transpose_b=True)
    scale = queries.shape[-1] ** -0.5
    probabilities = _softmax_with_dropout(scores, scale=scale, visible=visible, rate=rate, key=key)
    return merge_heads(probabilities @ values)


@custom_gradient
def _softmax_with_dropout(
    scores: Tensor, *, scale: float, visible: Tensor, rate: float, key: Tensor
) -> WithGradient:
    def softmax(scores: Tensor) -> Tensor:
        return tf.nn.softmax(_float32(scores) * scale + tf.where(visible, 0.0, MASKED_SCORE))

    def gradient(upstream: Tensor) -> Tensor:
        same_key, upstream, stored = _again(key, upstream, scores)
        probabilities = softmax(stored)
        weighted = probabilities * _dropout(_float32(upstream), rate, same_key)
        return tf.cast((weighted - probabilities * _sum(weighted)) * scale, scores.dtype)

    return tf.cast(_dropout(softmax(scores), rate, key), scores.dtype), gradient


@custom_gradient
def _add_and_norm(
    x: Tensor,
    sublayer: Tensor,
    gamma: Tensor,
    beta: Tensor,
    *,
    epsilon: float,
    rate: float,
    key: Tensor,
) -> WithGradient:
    [total] = _barrier(tf.cast(_float32(x) + _dropout(_float32(sublayer), rate, key), x.dtype))

    def gradient(upstream: Tensor) -> tuple[Tensor, ...]:
        # One kernel reduces each row, and a second does all that needs those sums.
        up, stored = map(_float32, _barrier(upstream, total))
        mean, slope = _mean(stored), _mean(up * gamma)
        scale = tf.math.rsqrt(tf.maximum(_mean(stored * stored) - mean * mean, 0.0) + epsilon)
        tilt = (_mean(up * gamma * stored) - slope * mean) * scale
        same_key, up, stored, mean, slope, scale, tilt = _again(
            key, upstream, total, mean, slope, scale, tilt
        )
        up, standard = _float32(up), (_float32(stored) - mean) * scale
        of_total = scale * (up * gamma - slope - standard * tilt)
        return (
            tf.cast(of_total, x.dtype),
            tf.cast(_dropout(of_total, rate, same_key), x.dtype),
            tf.reduce_sum(up * standard, axis=0),
            tf.reduce_sum(up, axis=0),
        )

    [result] = _barrier(layer_norm(total, gamma, beta, epsilon=epsilon))
    return result, gradient


# For `fused_ops.tracing`, in a graph that XLA compiles as a whole.
GPU_OPS: dict[Op, Op] = {scaled_dot_product_attention: _attention, add_and_norm: _add_and_norm}
