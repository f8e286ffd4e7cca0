"""The encoder with one more layer on top: pre-training, and tasks on whole sequences.

Each reads a packed batch. Besides the encoder's rows it holds `output_positions` [N, K], the
tokens that the head reads, with `output_mask`, and `targets` with their `weights`.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import tensorflow as tf
from keras import ops

from modeling.blocks import Block, scoped
from modeling.config import BertConfig
from modeling.dropout import subkey
from modeling.encoder import Encoder
from modeling.flops import TRAIN_FLOPS_FACTOR, layer_operations, word_prediction_operations
from modeling.heads import ClassificationHead, MaskedLMHead, NextSentenceHead, OutputLayer
from modeling.losses import cross_entropy, position_cross_entropy
from modeling.types import Tensor, Variable

Batch = Mapping[str, Tensor]
Shapes = Mapping[str, tuple[int, ...]]

_STORED: Mapping[str, Any] = {"dtype": "float32", "will_be_loaded": True}


class TaskModel(Block):
    """What the training loop needs of a model. Calling it gives outputs [N, K, ...]."""

    uses_pooler = True
    # Whether an export has an output for each token, and not one for each row.
    reads_every_token = True
    # For a loss that compares all of a step's examples: the shape of a table with a row for each.
    embedding_cache_shape: tuple[int, int] | None = None

    def __init__(
        self,
        config: BertConfig,
        recompute_activations: bool = False,
        frozen_layers: int | None = None,
        will_be_loaded: bool = False,
        **kwargs: Any,
    ) -> None:
        """With `frozen_layers`, the embeddings and that many layers above them do not learn."""
        # Casting is left to the encoder: targets must stay float32 to stay exact.
        super().__init__(config, autocast=False, **kwargs)
        self.encoder = Encoder(
            config, recompute_activations, will_be_loaded, dtype=self.dtype_policy, name="bert"
        )
        if frozen_layers is not None:
            for layer in (self.encoder.embeddings, *self.encoder.stack[:frozen_layers]):
                layer.trainable = False

    @classmethod
    def for_weights(cls, config: BertConfig, shapes: Shapes, scope: str, **settings: Any) -> Self:
        """The model that stored weights of these shapes fit. Its head's are under `scope`."""
        return cls(config, **_STORED)

    def predictions(self, batch: Batch) -> Tensor:
        """What a predictor gets for each read."""
        return self(batch)

    def exported_outputs(self, rows: Batch, every_token: Tensor) -> dict[str, Tensor]:
        """For padded rows, whose tokens have the indices `every_token` [R, L]."""
        hidden = self.encoder(rows)[-1]
        return {
            "sequence_output": tf.gather(hidden, every_token),
            "pooled_output": self.encoder.pool(rows, hidden),
        }

    def losses(self, batch: Batch, key: Tensor = None) -> Tensor:
        """The loss of each target, shaped like `batch["targets"]`."""
        raise NotImplementedError

    def step_table_rows(self, batch: Batch, key: Tensor) -> Tensor:
        """The table, with these examples' rows alone. `losses` gets it whole, in the batch."""
        raise NotImplementedError

    def sum_terms(self, values: Tensor) -> Tensor:
        """Sums a value for each target into one for each term of the loss, which is their mean."""
        return ops.sum(values)[None]

    def head_weights(self) -> dict[str, Variable]:
        return {}

    def named_weights(self) -> dict[str, Variable]:
        return scoped({"bert": self.encoder}) | self.head_weights()

    def learned_weights(self) -> dict[str, Variable]:
        """The weights that the loss depends on, and that are not frozen."""
        return {
            name: weight
            for name, weight in self.named_weights().items()
            if weight.trainable and (self.uses_pooler or "/pooler/" not in name)
        }

    @property
    def layer_passes(self) -> int:
        """What learning costs the encoder, in forward passes through one layer."""
        return sum(TRAIN_FLOPS_FACTOR if layer.trainable else 1 for layer in self.encoder.stack)

    def training_operations(self, lengths: Sequence[int], num_targets: int) -> int:
        """The arithmetic of learning from one example, whose sequences have these lengths."""
        return self.layer_passes * sum(layer_operations(self.config, length) for length in lengths)

    def vectors_read(self, batch: Batch, key: Tensor) -> Tensor:
        """The final vectors of the few tokens that are read, [N * K, H]."""
        return self.encoder(
            batch, positions=ops.ravel(batch["output_positions"]), key=subkey(key, 0)
        )[-1]

    def last_layer(self, batch: Batch) -> Tensor:
        """The final vectors at the reads, [N, K, H], whatever the head."""
        return tf.gather(self.encoder(batch)[-1], batch["output_positions"])


class FineTuningModel(TaskModel):
    """The encoder and a `head`, whose weights are stored under `scope`."""

    head: OutputLayer

    def __init__(self, config: BertConfig, scope: str = "", **kwargs: Any) -> None:
        super().__init__(config, **kwargs)
        self.scope = scope

    @classmethod
    def for_weights(cls, config: BertConfig, shapes: Shapes, scope: str, **settings: Any) -> Self:
        [num_outputs] = shapes[f"{scope}output_bias"]
        return cls(config, num_outputs=num_outputs, scope=scope, **_STORED, **settings)

    def head_weights(self) -> dict[str, Variable]:
        return {self.scope + name: weight for name, weight in self.head.named_weights().items()}


class BertForSequenceClassification(FineTuningModel):
    """Logits [N, 1, labels] from each example's [CLS]. With one output it is a regression.

    With `multi_label` each label is a yes or no of its own. A regression's head learns in units
    of `target_deviation` around `target_mean`, so that prices train as well as ratings do.
    One with `several_values` comes from Hugging Face, and only predicts.
    """

    reads_every_token = False

    def __init__(
        self,
        config: BertConfig,
        num_outputs: int,
        multi_label: bool = False,
        target_mean: float = 0.0,
        target_deviation: float = 1.0,
        several_values: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(config, **kwargs)
        self.head = ClassificationHead(config, num_outputs, name="head")
        self.multi_label = multi_label
        self.is_regression = several_values or (num_outputs == 1 and not multi_label)
        self.target_mean = target_mean
        self.target_deviation = target_deviation

    def call(self, batch: Batch, key: Tensor = None) -> Tensor:
        logits = self.head(self._pooled(batch, key), key=subkey(key, 1))
        return _by_example(logits * self.target_deviation + self.target_mean, batch)

    def pooled(self, batch: Batch) -> Tensor:
        """What the output layer reads, [N, 1, H]."""
        return _by_example(ops.cast(self._pooled(batch, None), "float32"), batch)

    def _pooled(self, batch: Batch, key: Tensor) -> Tensor:
        summaries = self.encoder.summary_positions(batch, batch["output_positions"])
        return self.encoder.pooler(self.vectors_read({**batch, "output_positions": summaries}, key))

    def losses(self, batch: Batch, key: Tensor = None) -> Tensor:
        logits = self(batch, key=key)
        if self.multi_label:
            return tf.nn.sigmoid_cross_entropy_with_logits(batch["targets"], logits[:, 0])
        if logits.shape[-1] == 1:
            return ops.square((logits[..., 0] - batch["targets"]) / self.target_deviation)
        return cross_entropy(logits, batch["targets"])

    def exported_outputs(self, rows: Batch, every_token: Tensor) -> dict[str, Tensor]:
        logits = self({**rows, "output_positions": every_token[:, :1]})[:, 0]
        if self.is_regression:
            return {"logits": logits}
        squash = tf.sigmoid if self.multi_label else tf.nn.softmax
        return {"logits": logits, "probabilities": squash(logits)}


class BertForMultipleChoice(BertForSequenceClassification):
    """A score [N, K, 1] for each choice, from the [CLS] of its own sequence."""

    def losses(self, batch: Batch, key: Tensor = None) -> Tensor:
        return position_cross_entropy(self(batch, key=key), batch)


class BertForPreTraining(TaskModel):
    """Read 0 is [CLS], whose target is the next-sentence label. The rest predict words.

    Logits over the vocabulary are too large to hand back, so its output [N, K, 2] is each
    target's loss, and whether it was guessed.
    """

    def __init__(self, config: BertConfig, next_sentence: bool = True, **kwargs: Any) -> None:
        super().__init__(config, **kwargs)
        self.uses_pooler = next_sentence
        self.next_sentence = NextSentenceHead(config, name="next_sentence")
        self.masked_lm = MaskedLMHead(config, dtype=self.dtype_policy, name="masked_lm")

    @classmethod
    def for_weights(cls, config: BertConfig, shapes: Shapes, scope: str, **settings: Any) -> Self:
        needed = {"cls/seq_relationship/output_bias", "bert/pooler/dense/kernel"}
        return cls(config, next_sentence=needed <= shapes.keys(), **_STORED)

    def call(self, batch: Batch, key: Tensor = None) -> Tensor:
        vectors = _by_example(self.vectors_read(batch, key), batch)
        masked = ops.reshape(vectors[:, 1:], (-1, self.config.hidden_size))
        words = _outcome(self.word_logits(masked), batch["targets"][:, 1:])
        if not self.uses_pooler:
            return ops.pad(words, ((0, 0), (1, 0), (0, 0)))
        sentence_logits = self.next_sentence(self.encoder.pooler(vectors[:, 0]))
        return ops.concatenate([_outcome(sentence_logits, batch["targets"][:, :1]), words], axis=1)

    def predictions(self, batch: Batch) -> Tensor:
        """Logits [N, K, V] at every read, to fill in a few masks."""
        return _by_example(self.word_logits(self.vectors_read(batch, None)), batch)

    def word_logits(self, vectors: Tensor) -> Tensor:
        return self.masked_lm(vectors, self.encoder.embeddings.words)

    def losses(self, batch: Batch, key: Tensor = None) -> Tensor:
        vectors, targets = _by_example(self.vectors_read(batch, key), batch), batch["targets"]
        masked = ops.reshape(vectors[:, 1:], (-1, self.config.hidden_size))
        words = ops.cast(ops.ravel(targets[:, 1:]), "int32")
        table = self.encoder.embeddings.words
        if "word_places" in batch:  # The other places have no weight, and get a loss of 0.
            places = batch["word_places"][0]
            losses = self.masked_lm.losses(
                tf.gather(masked, places), table, tf.gather(words, places)
            )
            of_words = tf.math.unsorted_segment_sum(losses, places, tf.size(words))
        else:
            of_words = self.masked_lm.losses(masked, table, words)
        of_words = ops.reshape(of_words, ops.shape(targets[:, 1:]))
        if not self.uses_pooler:
            return ops.pad(of_words, ((0, 0), (1, 0)))
        sentence_logits = self.next_sentence(self.encoder.pooler(vectors[:, 0]))
        return ops.concatenate(
            [cross_entropy(sentence_logits, targets[:, 0])[:, None], of_words], 1
        )

    def sum_terms(self, values: Tensor) -> Tensor:
        return ops.stack([ops.sum(values[:, 0]), ops.sum(values[:, 1:])])

    def training_operations(self, lengths: Sequence[int], num_targets: int) -> int:
        head = TRAIN_FLOPS_FACTOR * word_prediction_operations(self.config, num_targets)
        return super().training_operations(lengths, num_targets) + head

    def head_weights(self) -> dict[str, Variable]:
        heads = {"cls/predictions": self.masked_lm, "cls/seq_relationship": self.next_sentence}
        return scoped(heads if self.uses_pooler else {"cls/predictions": self.masked_lm})


class FeatureExtractor(TaskModel):
    """The chosen layers' vectors for each token, [N, K, layers, H]."""

    uses_pooler = False

    def __init__(
        self, config: BertConfig, layer_indices: Sequence[int] = (-1,), **kwargs: Any
    ) -> None:
        super().__init__(config, **kwargs)
        self.layer_indices = tuple(layer_indices)

    def call(self, batch: Batch) -> Tensor:
        _, *layers = self.encoder(batch)
        chosen = ops.stack([layers[index] for index in self.layer_indices], axis=1)
        return tf.gather(ops.cast(chosen, "float32"), batch["output_positions"])


def _by_example(values: Tensor, batch: Batch) -> Tensor:
    """From [N * K, size] to [N, K, size]."""
    return ops.reshape(values, (*ops.shape(batch["output_positions"]), values.shape[-1]))


def _outcome(logits: Tensor, targets: Tensor) -> Tensor:
    flat = ops.cast(ops.ravel(targets), "int32")
    is_right = ops.cast(ops.equal(tf.argmax(logits, -1, tf.int32), flat), "float32")
    outcome = ops.stack([cross_entropy(logits, flat), is_right], axis=-1)
    return ops.reshape(outcome, (*ops.shape(targets), 2))
