"""Learning sentence vectors, with losses that compare all the texts of a step.

Each text is an example of its own. Its targets are its place in the step, counted from 1, and a
tag. In a ranking, equal tags mean the same text or label, and 0 means no text. In a scored pair,
the tag is the score.
"""

from typing import Any

import tensorflow as tf

from modeling.config import BertConfig
from modeling.dropout import subkey
from modeling.sentence_head import SentenceHead, unit_length
from modeling.sentence_settings import SentenceSettings
from modeling.task_models import Batch, TaskModel
from modeling.types import Tensor, Variable

_LEFT_OUT = -1e9


class Embedder(TaskModel):
    uses_pooler = False

    def __init__(
        self,
        config: BertConfig,
        sentence: SentenceSettings,
        batch_size: int,
        texts_a_row: int = 2,
        is_scored: bool = False,
        scale: float = 20.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(config, **kwargs)
        self.head = SentenceHead(config, sentence, name="sentence")
        self.embedding_cache_shape = (
            batch_size * texts_a_row,
            sentence.size(config.hidden_size) + 1,
        )
        self._batch_size, self._is_scored, self._scale = batch_size, is_scored, scale

    def call(self, batch: Batch, key: Tensor = None) -> Tensor:
        return self.head(self.encoder(batch, key=subkey(key, 0))[-1], batch)[:, None]

    def step_table_rows(self, batch: Batch, key: Tensor) -> Tensor:
        """Each text's unit vector and its tag."""
        vectors = unit_length(self(batch, key=key)[:, 0])
        return self._in_their_places(tf.concat([vectors, batch["targets"][:, 1:]], 1), batch)

    def losses(self, batch: Batch, key: Tensor = None) -> Tensor:
        """The step's loss for every target. Its gradient is that through this pass's texts."""
        is_own = self._in_their_places(tf.ones_like(batch["targets"][:, :1]), batch)
        table = tf.where(is_own > 0, self.step_table_rows(batch, key), batch["embedding_cache"])
        table = tf.reshape(table, (self._batch_size, -1, table.shape[-1]))
        vectors, tags = table[..., :-1], tf.stop_gradient(table[..., -1])
        loss = (cosent_loss if self._is_scored else multiple_negatives_ranking_loss)(
            vectors, tags, self._scale
        )
        # The step takes the mean over all texts, and must count this gradient once in full.
        value, own_share = tf.stop_gradient(loss), tf.reduce_mean(is_own)
        return (
            tf.zeros_like(batch["targets"]) + value + tf.math.divide_no_nan(loss - value, own_share)
        )

    def head_weights(self) -> dict[str, Variable]:
        return self.head.named_weights()

    def _in_their_places(self, rows: Tensor, batch: Batch) -> Tensor:
        assert self.embedding_cache_shape is not None
        places = tf.cast(batch["targets"][:, 0], tf.int32)  # Empty slots have 0.
        return tf.math.unsorted_segment_sum(rows, places, self.embedding_cache_shape[0] + 1)[1:]


def multiple_negatives_ranking_loss(vectors: Tensor, tags: Tensor, scale: float) -> Tensor:
    """Each row's first text must pick its second from all the rows' later texts.

    `vectors` is [rows, texts, size]. What any row names as a match of the same first text is no
    rival, and neither is that text itself.
    """
    num_rows, num_texts, size = vectors.shape
    offers = tf.reshape(tf.transpose(vectors[:, 1:], (1, 0, 2)), (-1, size))
    offered = tf.reshape(tf.transpose(tags[:, 1:]), (1, -1))
    firsts, seconds = tags[:, :1], tags[:, 1:2]
    first_alike = tf.argmax(tf.cast(firsts == tf.transpose(firsts), tf.float32), 1, tf.int32)
    is_second = tf.cast(seconds == offered, tf.float32)
    matches = tf.gather(tf.math.unsorted_segment_sum(is_second, first_alike, num_rows), first_alike)
    is_right = tf.eye(num_rows, num_rows * (num_texts - 1))
    is_rival = (matches == 0) & (offered != firsts) & (offered != 0)
    logits = scale * tf.matmul(vectors[:, 0], offers, transpose_b=True)
    logits = tf.where(is_rival | (is_right > 0), logits, _LEFT_OUT)
    return -tf.reduce_sum(tf.nn.log_softmax(logits) * is_right) / num_rows


def cosent_loss(vectors: Tensor, tags: Tensor, scale: float) -> Tensor:
    """Su's CoSENT: of any two pairs, the one with the higher score must have the higher cosine."""
    cosines, scores = scale * tf.reduce_sum(vectors[:, 0] * vectors[:, 1], -1), tags[:, 0]
    excesses = tf.where(scores[:, None] < scores, cosines[:, None] - cosines, _LEFT_OUT)
    return tf.reduce_logsumexp(tf.pad(tf.reshape(excesses, [-1]), [[1, 0]]))
