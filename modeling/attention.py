"""Multi-head self-attention over packed rows."""

from typing import Any

import tensorflow as tf
from keras import ops

from modeling.blocks import Block, before_bias, scoped
from modeling.config import BertConfig
from modeling.dropout import dropout
from modeling.pieces import piece
from modeling.types import Tensor, Variable

# The original's value. It fits float16, where -1e9 would turn into NaN.
_HIDDEN_KEY_SCORE = -10000.0


def attention_mask(sequence_ids: Tensor, direction: str = "both") -> Tensor:
    """Which keys each query may see, [R, 1, L, L]: those of its own sequence, in `direction`."""
    visible = ops.equal(sequence_ids[:, None, :, None], sequence_ids[:, None, None, :])
    if direction == "both":
        return visible
    places = tf.range(tf.shape(sequence_ids)[1])
    queries, keys = places[:, None], places[None, :]
    return visible & (keys <= queries if direction == "ltr" else keys >= queries)


class SelfAttention(Block):
    def __init__(self, config: BertConfig, **kwargs: Any) -> None:
        super().__init__(config, **kwargs)
        self.query = self.dense("query", config.hidden_size, config.hidden_size)
        self.key = self.dense("key", config.hidden_size, config.hidden_size)
        self.value = self.dense("value", config.hidden_size, config.hidden_size)

    def call(self, hidden: Tensor, visible: Tensor, key: Tensor = None) -> Tensor:
        return _attend(
            *(before_bias(dense, hidden) for dense in (self.query, self.key, self.value)),
            visible=visible,
            heads=self.config.num_attention_heads,
            rate=self.config.attention_probs_dropout_prob,
            key=key,
        )

    def named_weights(self) -> dict[str, Variable]:
        return scoped({"query": self.query, "key": self.key, "value": self.value})


@piece
def _attend(*projections: Tensor, visible: Tensor, heads: int, rate: float, key: Tensor) -> Tensor:
    """From queries, keys and values to each token's context, all [T, H]."""
    hidden_size = projections[0].shape[-1]
    head_size = hidden_size // heads
    row_length = ops.shape(visible)[-1]

    def split_heads(projected: Tensor) -> Tensor:  # [T, H] to [R, A, L, D]
        rows = ops.reshape(projected, (-1, row_length, heads, head_size))
        return ops.transpose(rows, (0, 2, 1, 3))

    queries, keys, values = map(split_heads, projections)
    scores = ops.cast(ops.einsum("raqd,rakd->raqk", queries * head_size**-0.5, keys), "float32")
    scores += ops.where(visible, 0.0, _HIDDEN_KEY_SCORE)
    weights = dropout(ops.softmax(scores), rate, key)
    context = ops.matmul(ops.cast(weights, values.dtype), values)  # [R, A, L, D]
    return ops.reshape(ops.transpose(context, (0, 2, 1, 3)), (-1, hidden_size))
