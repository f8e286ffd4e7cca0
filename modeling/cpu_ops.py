"""Attention in several blocks, for training in bfloat16 on a CPU.

XLA multiplies bfloat16 no faster than float32 there. Between blocks, attention's products go to
oneDNN too, and the price is that the scores and probabilities are kept for the backward pass.
"""

import tensorflow as tf

from modeling.attention import MASKED_SCORE, merge_heads, scaled_dot_product_attention, split_heads
from modeling.dropout import dropout
from modeling.fused_ops import Biased, Op, jit_block
from modeling.types import Tensor

_split_heads = jit_block(split_heads)
_merge_heads = jit_block(merge_heads)


def _attention(
    *projections: Biased, visible: Tensor, num_heads: int, rate: float, key: Tensor
) -> Tensor:
    queries, keys, values = (
        _split_heads(each, visible=visible, num_heads=num_heads) for each in projections
    )
    scores = tf.matmul(queries, keys, transpose_b=True)
    scale = queries.shape[-1] ** -0.5
    probabilities = _softmax_with_dropout(scores, scale=scale, visible=visible, rate=rate, key=key)
    return _merge_heads(probabilities @ values)


@jit_block
def _softmax_with_dropout(
    scores: Tensor, *, scale: float, visible: Tensor, rate: float, key: Tensor
) -> Tensor:
    masked = tf.cast(scores, tf.float32) * scale + tf.where(visible, 0.0, MASKED_SCORE)
    return tf.cast(dropout(tf.nn.softmax(masked), rate, key), scores.dtype)


# For `fused_ops.tracing`.
BFLOAT16_SPLIT_BLOCKS: dict[Op, Op] = {scaled_dot_product_attention: _attention}
