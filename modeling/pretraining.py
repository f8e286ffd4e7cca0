"""Pre-training: masked LM and next-sentence prediction (section 3.1, figure 1).

data/records/masking.py and segments.py make the examples.
"""

from collections.abc import Sequence
from typing import Any, Self

import tensorflow as tf
from keras import ops

from modeling.config import BertConfig
from modeling.dropout import subkey
from modeling.flops import TRAIN_FLOPS_FACTOR, masked_lm_flops
from modeling.fused_ops import linear_cross_entropy
from modeling.layers import BertLayer, LayerNorm, activation, scoped
from modeling.task_model import (
    FOR_LOADING,
    OutputLayer,
    Shapes,
    TaskModel,
    by_example,
    cross_entropy,
)
from modeling.types import Batch, Tensor, Variable


class MaskedLMHead(BertLayer):
    """Scores every word of the vocabulary. Its output weights are the word embeddings."""

    def __init__(self, config: BertConfig, **kwargs: Any) -> None:
        super().__init__(config, **kwargs)
        of_words = config.for_embeddings()
        self.projection = self.dense("dense", config.hidden_size, of_words.hidden_size)
        self.activation = activation(config)
        self.norm = LayerNorm(of_words, dtype=self.dtype_policy, name="layer_norm")
        self.bias = self.add_weight(
            (config.vocab_size,), "zeros", autocast=False, name="output_bias"
        )

    def transform(self, hidden: Tensor) -> Tensor:
        return self.norm(self.activation(self.projection(hidden).summed()))

    def call(self, hidden: Tensor, word_embeddings: Tensor) -> Tensor:
        hidden = self.transform(hidden)
        logits = ops.einsum("th,vh->tv", hidden, ops.cast(word_embeddings, hidden.dtype))
        return ops.cast(logits, "float32") + self.bias

    def named_weights(self) -> dict[str, Variable]:
        transform = scoped({"transform/dense": self.projection, "transform/LayerNorm": self.norm})
        return transform | {"output_bias": self.bias}


class BertForPreTraining(TaskModel):
    """Learns from the mean masked-LM loss plus the mean next-sentence loss (appendix A.2).

    Calling it gives the logits [N, K, V] of the words at the output positions. With a
    `softmax_size`, which must exceed a pass's number of masks, training scores only so many words.
    """

    def __init__(
        self,
        config: BertConfig,
        next_sentence: bool = True,
        softmax_size: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(config, **kwargs)
        self.uses_pooler = next_sentence
        self.softmax_size = softmax_size or config.vocab_size
        self.next_sentence = OutputLayer(
            config, config.hidden_size, 2, stddev=config.initializer_range
        )
        self.masked_lm = MaskedLMHead(config, dtype=self.dtype_policy, name="masked_lm")

    def by_loss(self, values: Tensor) -> dict[str, Tensor]:
        """Divides [N, K, ...] by task: a record's output positions are [CLS], then its masks."""
        return {"next_sentence": values[:, 0], "masked_lm": values[:, 1:]}

    def named_losses(self, batch: Batch, key: Tensor = None) -> dict[str, Tensor]:
        positions, labels = self.by_loss(batch["output_positions"]), self.by_loss(batch["targets"])
        masked, word_ids = ops.ravel(positions["masked_lm"]), ops.ravel(labels["masked_lm"])
        # Records differ in their number of masks, and the vocabulary is too dear for empty slots.
        slots = batch["masked_lm_slots"][0] if "masked_lm_slots" in batch else None
        if slots is not None:
            masked, word_ids = tf.gather(masked, slots), tf.gather(word_ids, slots)
        read = [positions["next_sentence"], masked]
        vectors = self.output_vectors(batch, tf.concat(read, axis=0), key)
        cls_vectors, masked_vectors = tf.split(vectors, list(map(tf.size, read)))

        of_words = self.masked_lm_loss(masked_vectors, word_ids, subkey(key, 1))
        if slots is not None:
            of_words = tf.math.unsorted_segment_sum(of_words, slots, tf.size(labels["masked_lm"]))
        losses = {"masked_lm": ops.reshape(of_words, ops.shape(labels["masked_lm"]))}
        if self.uses_pooler:
            losses["next_sentence"] = self.next_sentence_loss(cls_vectors, labels["next_sentence"])
        return losses

    def masked_lm_loss(self, vectors: Tensor, word_ids: Tensor, key: Tensor = None) -> Tensor:
        """Returns the cross-entropy of each masked token's original word (section 3.1, task 1)."""
        labels = ops.cast(word_ids, "int32")
        head, table = self.masked_lm, self.encoder.embeddings.words
        sample = None
        if self.softmax_size < self.config.vocab_size and key is not None:
            sample = softmax_sample(labels, self.config.vocab_size, self.softmax_size, key)
        return linear_cross_entropy(head.transform(vectors), table, head.bias, labels, sample)

    def next_sentence_loss(self, cls_vectors: Tensor, is_random_next: Tensor) -> Tensor:
        """Returns the cross-entropy of IsNext (0) or NotNext (1) (section 3.1, task 2)."""
        return cross_entropy(self.next_sentence_logits(cls_vectors), is_random_next)

    def next_sentence_logits(self, cls_vectors: Tensor) -> Tensor:
        return self.next_sentence(self.encoder.pooler(cls_vectors))

    def word_logits(self, vectors: Tensor) -> Tensor:
        return self.masked_lm(vectors, self.encoder.embeddings.words)

    def call(self, batch: Batch) -> Tensor:
        vectors = self.output_vectors(batch, batch["output_positions"], None)
        return by_example(self.word_logits(vectors), batch)

    def evaluation_outputs(self, batch: Batch) -> Tensor:
        """Returns each target's loss and accuracy, [N, K, 2]. The logits would be too large."""
        read = self.output_vectors(batch, batch["output_positions"], None)
        vectors, labels = self.by_loss(by_example(read, batch)), self.by_loss(batch["targets"])
        masked = ops.reshape(vectors["masked_lm"], (-1, self.config.hidden_size))
        masked_lm = _loss_and_accuracy(self.word_logits(masked), labels["masked_lm"])
        next_sentence = ops.zeros_like(masked_lm[:, 0])
        if self.uses_pooler:
            logits = self.next_sentence_logits(vectors["next_sentence"])
            next_sentence = _loss_and_accuracy(logits, labels["next_sentence"])
        return ops.concatenate([next_sentence[:, None], masked_lm], axis=1)

    @classmethod
    def for_weights(cls, config: BertConfig, shapes: Shapes, scope: str, **settings: Any) -> Self:
        needed = {"cls/seq_relationship/output_bias", "bert/pooler/dense/kernel"}
        return cls(config, next_sentence=needed <= shapes.keys(), **FOR_LOADING)

    def head_weights(self) -> dict[str, Variable]:
        heads = {"cls/predictions": self.masked_lm}
        return scoped(
            heads | {"cls/seq_relationship": self.next_sentence} if self.uses_pooler else heads
        )

    def training_flops(self, lengths: Sequence[int], num_targets: int) -> int:
        head = TRAIN_FLOPS_FACTOR * masked_lm_flops(self.config, num_targets)
        return super().training_flops(lengths, num_targets) + head


def softmax_sample(
    labels: Tensor, vocab_size: int, size: int, key: Tensor
) -> tuple[Tensor, Tensor]:
    """Returns `size` distinct word ids for a sampled softmax, and how many words each stands for.

    The labels count once. They include the common words, so the rest can be drawn uniformly.
    """
    counts = tf.math.unsorted_segment_sum(tf.ones_like(labels, tf.float32), labels, vocab_size)
    is_label = counts > 0
    draws = tf.cast(subkey(key, tf.range(vocab_size)), tf.float32)
    _, ids = tf.math.top_k(tf.where(is_label, 2.0**33, draws), size)
    num_labels = tf.reduce_sum(tf.cast(is_label, tf.float32))
    weight = (vocab_size - num_labels) / (size - num_labels)
    return ids, tf.where(tf.gather(is_label, ids), 1.0, weight)


def _loss_and_accuracy(logits: Tensor, labels: Tensor) -> Tensor:
    flat = ops.cast(ops.ravel(labels), "int32")
    is_right = ops.cast(ops.equal(tf.argmax(logits, -1, tf.int32), flat), "float32")
    both = ops.stack([cross_entropy(logits, flat), is_right], axis=-1)
    return ops.reshape(both, (*ops.shape(labels), 2))
