"""The input representation (section 3, figure 2)."""

from typing import Any

import tensorflow as tf
from keras import ops

from modeling.config import BertConfig
from modeling.dropout import dropout
from modeling.layers import BertLayer, LayerNorm, initializer, scoped
from modeling.types import Tensor, Variable


class Embeddings(BertLayer):
    """Sums each token's token, segment and position embeddings (figure 2)."""

    def __init__(self, config: BertConfig, **kwargs: Any) -> None:
        super().__init__(config, **kwargs)
        self.words = self._table("word_embeddings", config.vocab_size)
        self.segments = self._table("token_type_embeddings", config.type_vocab_size)
        self.positions = self._table("position_embeddings", config.max_position_embeddings)
        self.norm = LayerNorm(config, dtype=self.dtype_policy, name="layer_norm")
        if not config.traits.has_segment_embeddings:  # Checkpoints hold a table of zeros.
            self.segments.assign(ops.zeros_like(self.segments))
            self.segments.trainable = False

    def call(
        self,
        token_ids: Tensor,
        segment_ids: Tensor,
        position_ids: Tensor,
        key: Tensor = None,
        words: Tensor = None,
    ) -> Tensor:
        words = self.words if words is None else ops.cast(words, self.words.dtype)
        if not self.config.reads_segments:
            segment_ids = ops.zeros_like(segment_ids)
        summed = tf.gather(words, token_ids)  # [T, H]
        if self.config.traits.has_segment_embeddings:
            summed += tf.gather(self.segments, segment_ids)
        summed += tf.gather(self.positions, position_ids)
        hidden = self.norm(ops.cast(summed, self.compute_dtype))
        return dropout(hidden, self.config.hidden_dropout_prob, key)

    def _table(self, name: str, rows: int) -> Variable:
        return self.add_weight(
            shape=(rows, self.config.hidden_size),
            initializer=initializer(self.config.initializer_range),
            # In mixed precision, casting the rows read is cheaper than casting the table.
            autocast=False,
            name=name,
        )

    def named_weights(self) -> dict[str, Variable]:
        tables = {table.name: table for table in (self.words, self.segments, self.positions)}
        return tables | scoped({"LayerNorm": self.norm})
