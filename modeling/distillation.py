"""Networks that learn from a teacher's logits. Their weights are those of the plain ones.

For each output position, the targets are its label, or -1 for none, and then the teacher's logits.
"""

from typing import Any

import tensorflow as tf

from modeling.config import BertConfig
from modeling.fine_tuning import BertForSequenceClassification, BertForTokenClassification
from modeling.task_model import FineTuningModel, cross_entropy
from modeling.types import Batch, Tensor


def distillation_loss(teacher: Tensor, student: Tensor, temperature: float) -> Tensor:
    """Returns T² times the KL divergence of the softened logits (Hinton et al., 2015)."""
    wanted, found = (tf.nn.log_softmax(logits / temperature) for logits in (teacher, student))
    return temperature**2 * tf.reduce_sum(tf.exp(wanted) * (wanted - found), axis=-1)


class _Student(FineTuningModel):
    def __init__(self, config: BertConfig, temperature: float, **kwargs: Any) -> None:
        super().__init__(config, **kwargs)
        self._temperature = temperature

    def target_losses(self, batch: Batch, key: Tensor = None) -> Tensor:
        """Returns each position's loss in the place of its label."""
        logits = self(batch, key=key)
        num_slots, num_outputs = tf.shape(logits)[0], logits.shape[-1]
        targets = tf.reshape(batch["targets"], (num_slots, -1, 1 + num_outputs))
        labels, teacher = targets[..., 0], targets[..., 1:]
        of_labels = tf.where(labels >= 0, cross_entropy(logits, tf.maximum(labels, 0)), 0.0)
        losses = of_labels + distillation_loss(teacher, logits, self._temperature)
        spread = tf.pad(losses[..., None], ((0, 0), (0, 0), (0, num_outputs)))
        return tf.reshape(spread, tf.shape(batch["targets"]))


class ClassifierStudent(_Student, BertForSequenceClassification):
    pass


class TaggerStudent(_Student, BertForTokenClassification):
    pass
