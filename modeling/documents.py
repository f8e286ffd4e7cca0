"""Classifying a document by all its windows, which are pooled before the loss.

Each output is the highest of its windows', so that one sentence can decide. A lone output, such as
a number, must move both ways, so it is midway between the highest and the lowest.

Each window is packed as an example of its own. Its last two targets are its document's index in
the step, counted from 1, and the number of that document's windows. A step of several
micro-batches first caches what each finds, as in modeling/embedder.py.
"""

from typing import Any

import tensorflow as tf

from modeling.config import BertConfig
from modeling.distillation import ClassifierStudent
from modeling.fine_tuning import BertForSequenceClassification
from modeling.types import Batch, Tensor

# Windows share the gradient by a softmax of this temperature, since at first the highest is
# seldom the one that matters.
_TEMPERATURE = 0.2
_LOWEST = -1e9


class DocumentClassifier(BertForSequenceClassification):
    """Its weights are those of the plain classifier, and so are its outputs outside training."""

    def __init__(self, config: BertConfig, num_outputs: int, batch_size: int, **kwargs: Any):
        super().__init__(config, num_outputs=num_outputs, **kwargs)
        # Row 0 is for empty slots.
        self._num_rows = batch_size + 1
        self.embedding_cache_shape = (self._num_rows, 2 * max(num_outputs, 2))

    def call(self, batch: Batch, key: Tensor = None) -> Tensor:
        """In training, returns for each window its document's logits."""
        logits = super().call(batch, key)
        if "documents" not in batch:
            return logits
        documents, counts = tf.cast(batch["documents"][:, 0], tf.int32), batch["documents"][:, 1:]
        scores = self._scores(logits)
        fixed = tf.stop_gradient(scores)
        highest, total = tf.split(tf.gather(batch["embedding_cache"], documents), 2, axis=1)
        own = tf.split(tf.gather(self._summary(fixed, documents), documents), 2, axis=1)
        # A lone pass has no cache.
        highest, total = tf.where(total > 0, highest, own[0]), tf.where(total > 0, total, own[1])
        share = tf.exp(tf.minimum(fixed - highest, 0) / _TEMPERATURE) / total
        # The value is the document's. Its windows' weights add up to one, hence the count.
        pooled = highest + counts * share * (scores - fixed)
        if logits.shape[-1] == 1:
            pooled = (pooled[:, :1] - pooled[:, 1:]) / 2
        return pooled[:, None] * self.target_deviation + self.target_mean

    def target_losses(self, batch: Batch, key: Tensor = None) -> Tensor:
        targets, documents = batch["targets"][:, :-2], batch["targets"][:, -2:]
        losses = super().target_losses({**batch, "targets": targets, "documents": documents}, key)
        return tf.pad(losses, ((0, 0), (0, 2)))

    def embedding_cache_rows(self, batch: Batch, key: Tensor) -> Tensor:
        documents = tf.cast(batch["targets"][:, -2], tf.int32)
        return self._summary(self._scores(self(batch, key=key)), documents)

    def merged_caches(self, cache: Tensor, rows: Tensor) -> Tensor:
        scores, totals = tf.split(tf.concat([cache, rows], axis=0), 2, axis=1)
        documents = tf.tile(tf.range(self._num_rows), [2])
        return self._summary(tf.where(totals > 0, scores, _LOWEST), documents, totals)

    def _scores(self, logits: Tensor) -> Tensor:
        """Returns the values whose highest count, [N, scores]."""
        scores = (logits[:, 0] - self.target_mean) / self.target_deviation
        return tf.concat([scores, -scores], axis=1) if scores.shape[-1] == 1 else scores

    def _summary(self, scores: Tensor, documents: Tensor, counts: Tensor = 1.0) -> Tensor:
        """Returns each document's highest scores and softmax denominators, or zeros if absent."""
        highest = tf.math.unsorted_segment_max(scores, documents, self._num_rows)
        terms = counts * tf.exp((scores - tf.gather(highest, documents)) / _TEMPERATURE)
        totals = tf.math.unsorted_segment_sum(terms, documents, self._num_rows)
        return tf.concat([tf.where(totals > 0, highest, 0.0), totals], axis=1)


class DocumentStudent(DocumentClassifier, ClassifierStudent):
    pass
