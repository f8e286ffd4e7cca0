"""Fine-tuning: the encoder and one new output layer (section 3.2, figure 4)."""

from typing import Any

import tensorflow as tf
from keras import ops

from modeling.config import BertConfig
from modeling.directions import summary_positions
from modeling.dropout import subkey
from modeling.task_model import FineTuningModel, by_example, cross_entropy
from modeling.types import Batch, Tensor

_MASKED_LOGIT = -1e9


class BertForSequenceClassification(FineTuningModel):
    """Classifies a text or a pair by softmax(CWᵀ) (section 4.1, figure 4a and b).

    It gives logits [N, 1, labels]. With `multi_label` each label is a yes or no of its own.
    With one output it is a regression, which learns in units of `target_deviation` around
    `target_mean`, so that prices train as well as ratings do. One with `several_values` comes
    from Hugging Face, and only predicts.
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
        super().__init__(config, num_outputs, **kwargs)
        self.multi_label = multi_label
        self.is_regression = several_values or (num_outputs == 1 and not multi_label)
        self.target_mean = target_mean
        self.target_deviation = target_deviation

    def call(self, batch: Batch, key: Tensor = None) -> Tensor:
        logits = self.head(self._pooled(batch, key), key=subkey(key, 1))
        return by_example(logits * self.target_deviation + self.target_mean, batch)

    def target_losses(self, batch: Batch, key: Tensor = None) -> Tensor:
        logits = self(batch, key=key)
        if self.multi_label:
            return tf.nn.sigmoid_cross_entropy_with_logits(batch["targets"], logits[:, 0])
        if self.is_regression:
            return ops.square((logits[..., 0] - batch["targets"]) / self.target_deviation)
        return cross_entropy(logits, batch["targets"])

    def pooled(self, batch: Batch) -> Tensor:
        """Returns C, which the output layer reads, as [N, 1, H]."""
        return by_example(ops.cast(self._pooled(batch, None), "float32"), batch)

    def _pooled(self, batch: Batch, key: Tensor) -> Tensor:
        positions = summary_positions(batch, batch["output_positions"], self.config.direction)
        if self.config.classifier_pooling == "cls":
            return self.encoder.pooler(self.output_vectors(batch, positions, key))
        hidden = self.encoder(batch, key=subkey(key, 0))[-1]
        return self.encoder.pooler(self.encoder.summaries(batch, hidden, ops.ravel(positions)))

    def exported_outputs(self, rows: Batch, every_token: Tensor) -> dict[str, Tensor]:
        logits = self({**rows, "output_positions": every_token[:, :1]})[:, 0]
        if self.is_regression:
            return {"logits": logits}
        probabilities = tf.sigmoid(logits) if self.multi_label else tf.nn.softmax(logits)
        return {"logits": logits, "probabilities": probabilities}


class BertForMultipleChoice(BertForSequenceClassification):
    """Scores each choice by the C of its own sequence, as [N, K, 1] (section 4.4)."""

    def target_losses(self, batch: Batch, key: Tensor = None) -> Tensor:
        return position_cross_entropy(self(batch, key=key), batch)


class BertForQuestionAnswering(FineTuningModel):
    """Scores token i as an answer's start by S·Tᵢ, and its end by E·Tᵢ (section 4.2, figure 4c).

    It gives logits [N, K, 2]. A question without an answer has both at [CLS] (section 4.3).
    """

    uses_pooler = False
    head_dropout = 0.0

    def call(self, batch: Batch, key: Tensor = None) -> Tensor:
        logits = self.head(self.token_vectors(batch, key))  # [T, 2]
        return tf.gather(logits, batch["output_positions"])

    def target_losses(self, batch: Batch, key: Tensor = None) -> Tensor:
        return position_cross_entropy(self(batch, key=key), batch)

    def exported_outputs(self, rows: Batch, every_token: Tensor) -> dict[str, Tensor]:
        logits = self({**rows, "output_positions": every_token})
        return {"start_logits": logits[..., 0], "end_logits": logits[..., 1]}


class BertForTokenClassification(FineTuningModel):
    """Tags each word by its first token, with logits [N, K, tags] (section 5.3, figure 4d)."""

    uses_pooler = False

    def call(self, batch: Batch, key: Tensor = None) -> Tensor:
        logits = self.head(self.token_vectors(batch, key), key=subkey(key, 1))  # [T, tags]
        return tf.gather(logits, batch["output_positions"])

    def target_losses(self, batch: Batch, key: Tensor = None) -> Tensor:
        return cross_entropy(self(batch, key=key), batch["targets"])

    def exported_outputs(self, rows: Batch, every_token: Tensor) -> dict[str, Tensor]:
        return {"logits": self({**rows, "output_positions": every_token})}


def position_cross_entropy(logits: Tensor, batch: Batch) -> Tensor:
    """Returns the loss of a softmax over the K output positions, for logits [N, K, targets]."""
    logits = ops.where(batch["output_mask"][..., None] > 0, logits, _MASKED_LOGIT)
    return cross_entropy(ops.transpose(logits, (0, 2, 1)), batch["targets"])
