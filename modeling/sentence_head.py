"""From the last layer to one vector for each text: pooling, dense layers and normalising."""

from collections.abc import Mapping
from typing import Any

import keras
import tensorflow as tf

from modeling.config import BertConfig
from modeling.fused_ops import erf_gelu
from modeling.layers import BertLayer, scoped
from modeling.sentence_settings import SentenceSettings
from modeling.types import Tensor, Variable

_BELOW_ANY_FEATURE = -1e9


class SentenceHead(BertLayer):
    """Pools token vectors as sentence-transformers does, in float32 at any precision."""

    def __init__(self, config: BertConfig, settings: SentenceSettings, **kwargs: Any) -> None:
        super().__init__(config, dtype="float32", **kwargs)
        self.settings = settings
        self.stack = []
        for size, each in zip(
            settings.sizes(config.hidden_size), settings.dense_layers, strict=False
        ):
            # Keras's GELU has an operation that ONNX lacks.
            activation = erf_gelu if each.activation == "gelu" else each.activation
            layer = keras.layers.Dense(each.size, activation, each.has_bias, dtype="float32")
            layer.build((None, size))
            self.stack.append(layer)

    def call(self, hidden: Tensor, batch: Mapping[str, Tensor]) -> Tensor:
        """Maps [T, H] to [N, size]. An example's output positions are the tokens to pool."""
        tokens = tf.gather(hidden, batch["output_positions"])
        positions = tf.gather(tf.reshape(batch["position_ids"], [-1]), batch["output_positions"])
        members = tf.cast(batch["output_mask"], tf.float32)
        pooled = [_pool(mode, tokens, members, positions) for mode in self.settings.pooling]
        vectors = tf.concat(pooled, axis=-1)
        for layer in self.stack:
            vectors = layer(vectors)
        if self.settings.normalize:
            vectors = unit_length(vectors)
        return vectors[:, : self.settings.size(self.config.hidden_size)]

    def named_weights(self) -> dict[str, Variable]:
        return scoped({f"sentence/dense_{n}": layer for n, layer in enumerate(self.stack)})


def unit_length(vectors: Tensor) -> Tensor:
    return tf.math.l2_normalize(vectors, axis=-1, epsilon=1e-20)


def _pool(mode: str, tokens: Tensor, members: Tensor, positions: Tensor) -> Tensor:
    """From [N, K, H] to [N, H]. `members` [N, K] is 1 for the tokens that count."""
    if mode == "max":
        return tf.reduce_max(tf.where(members[..., None] > 0, tokens, _BELOW_ANY_FEATURE), axis=1)
    weights = members
    if mode in ("cls", "lasttoken"):
        so_far = tf.cumsum(members, axis=1, reverse=mode == "lasttoken")
        weights *= tf.cast(so_far == 1, tf.float32)
    elif mode == "weightedmean":
        weights *= tf.cast(positions + 1, tf.float32)
    total = tf.maximum(tf.reduce_sum(weights, axis=1, keepdims=True), 1.0)
    weights /= tf.sqrt(total) if mode == "mean_sqrt_len_tokens" else total
    return (weights[:, None] @ tokens)[:, 0]
