"""Learning sentence vectors, with losses that compare all the texts of a step.

Each text is an example of its own. Its targets are its index in the step, counted from 1, and a
group id. In a ranking, equal ids mean the same text or label, and 0 means no text. In a scored
pair, the id is the score.

A step of several micro-batches first caches all its texts' vectors, so that each micro-batch meets
every negative. That is GradCache (Gao et al., 2021).
"""

from typing import Any

import tensorflow as tf

from modeling.config import BertConfig
from modeling.dropout import subkey
from modeling.sentence_head import SentenceHead, unit_length
from modeling.sentence_settings import SentenceSettings
from modeling.task_model import TaskModel
from modeling.types import Batch, Tensor, Variable

_MASKED_LOGIT = -1e9


class Embedder(TaskModel):
    """Gives each text's vector, [N, 1, size]."""

    uses_pooler = False

    def __init__(
        self,
        config: BertConfig,
        sentence: SentenceSettings,
        batch_size: int,
        texts_per_row: int = 2,
        is_scored: bool = False,
        scale: float = 20.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(config, **kwargs)
        self.head = SentenceHead(config, sentence, name="sentence")
        self.embedding_cache_shape = (
            batch_size * texts_per_row,
            sentence.size(config.hidden_size) + 1,
        )
        self._batch_size, self._is_scored, self._scale = batch_size, is_scored, scale

    def call(self, batch: Batch, key: Tensor = None) -> Tensor:
        return self.head(self.encoder(batch, key=subkey(key, 0))[-1], batch)[:, None]

    def embedding_cache_rows(self, batch: Batch, key: Tensor) -> Tensor:
        """Returns the cache with only this batch's rows: a unit vector and a group id each."""
        vectors = unit_length(self(batch, key=key)[:, 0])
        return self._in_their_places(tf.concat([vectors, batch["targets"][:, 1:]], 1), batch)

    def target_losses(self, batch: Batch, key: Tensor = None) -> Tensor:
        """Returns the step's loss for every target, with the gradient through this batch."""
        is_own = self._in_their_places(tf.ones_like(batch["targets"][:, :1]), batch)
        cache = tf.where(
            is_own > 0, self.embedding_cache_rows(batch, key), batch["embedding_cache"]
        )
        cache = tf.reshape(cache, (self._batch_size, -1, cache.shape[-1]))
        vectors, group_ids = cache[..., :-1], tf.stop_gradient(cache[..., -1])
        loss_function = cosent_loss if self._is_scored else multiple_negatives_ranking_loss
        loss = loss_function(vectors, group_ids, self._scale)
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


def multiple_negatives_ranking_loss(vectors: Tensor, group_ids: Tensor, scale: float) -> Tensor:
    """Returns the in-batch negatives loss: each row's first text must pick its second.

    `vectors` is [rows, texts, size]. All the rows' later texts are candidates. What any row names
    as a match of the same first text is no negative, and neither is that text itself.
    """
    num_rows, num_texts, size = vectors.shape
    candidates = tf.reshape(tf.transpose(vectors[:, 1:], (1, 0, 2)), (-1, size))
    candidate_ids = tf.reshape(tf.transpose(group_ids[:, 1:]), (1, -1))
    firsts, seconds = group_ids[:, :1], group_ids[:, 1:2]
    first_alike = tf.argmax(tf.cast(firsts == tf.transpose(firsts), tf.float32), 1, tf.int32)
    is_second = tf.cast(seconds == candidate_ids, tf.float32)
    matches = tf.gather(tf.math.unsorted_segment_sum(is_second, first_alike, num_rows), first_alike)
    is_positive = tf.eye(num_rows, num_rows * (num_texts - 1))
    is_negative = (matches == 0) & (candidate_ids != firsts) & (candidate_ids != 0)
    logits = scale * tf.matmul(vectors[:, 0], candidates, transpose_b=True)
    logits = tf.where(is_negative | (is_positive > 0), logits, _MASKED_LOGIT)
    return -tf.reduce_sum(tf.nn.log_softmax(logits) * is_positive) / num_rows


def cosent_loss(vectors: Tensor, group_ids: Tensor, scale: float) -> Tensor:
    """Returns Su's CoSENT loss: the pair with the higher score must have the higher cosine."""
    cosines, scores = scale * tf.reduce_sum(vectors[:, 0] * vectors[:, 1], -1), group_ids[:, 0]
    excesses = tf.where(scores[:, None] < scores, cosines[:, None] - cosines, _MASKED_LOGIT)
    return tf.reduce_logsumexp(tf.pad(tf.reshape(excesses, [-1]), [[1, 0]]))
