"""Updating only the word embeddings that the training data has.

The other rows never get a gradient, so Adam's moments stay zero there, and only weight decay moves
them. A small or multilingual model has most of its weights in such rows.
"""

import numpy as np
import tensorflow as tf

from core.shared_options import TrainingOptions
from data.batches.order import ExampleStream
from devices.replicas import Devices
from modeling.task_model import TaskModel
from modeling.types import Tensor
from training.optimizer import BertAdam, WeightState

# With more of the table's rows in use, little is left to save.
_MAX_USED_SHARE = 0.5


class UsedWords:
    """Keeps the table's gradient as [len(ids), H], and applies it as the whole one would be."""

    def __init__(self, ids: np.ndarray, vocab_size: int) -> None:
        self.ids = tf.constant(ids, tf.int32)
        # Padding may have no place. Its gradient is zero, so any will do.
        places = np.zeros(vocab_size, np.int32)
        places[ids] = np.arange(len(ids))
        self._places = tf.constant(places)

    def compact(self, gradient: tf.IndexedSlices) -> tf.IndexedSlices:
        return tf.IndexedSlices(gradient.values, tf.gather(self._places, gradient.indices))

    def update_at(
        self, optimizer: BertAdam, step: Tensor, gradient: Tensor, state: WeightState, rate: Tensor
    ) -> None:
        state.weight.assign_sub(rate * optimizer.weight_decay_rate * state.weight)
        # All rows have decayed now, and a weight of zero adds no more decay.
        mean, square = (tf.gather(each, self.ids) for each in (state.mean, state.square))
        rows = WeightState(tf.zeros_like(gradient), mean, square, state.is_dense)
        update, mean, square = optimizer.update_and_moments(step, gradient, rows)
        state.weight.scatter_sub(tf.IndexedSlices(rate * update, self.ids))
        state.mean.scatter_update(tf.IndexedSlices(mean, self.ids))
        state.square.scatter_update(tf.IndexedSlices(square, self.ids))


def used_words(
    model: TaskModel, devices: Devices, options: TrainingOptions, stream: ExampleStream
) -> dict[str, UsedWords]:
    """Returns the word table's name and used rows, if it saves time to update only those."""
    # Masked-LM scores every word, and LAMB takes the norm of the whole update.
    if not devices.is_one_cpu or stream.max_sizes.has_masked_lm or options.optimizer == "lamb":
        return {}
    table = model.encoder.embeddings.words
    names = [name for name, weight in model.learned_weights().items() if weight is table]
    ids = stream.used_token_ids() if names else None
    if ids is None or len(ids) > _MAX_USED_SHARE * table.shape[0]:
        return {}
    return {name: UsedWords(ids, table.shape[0]) for name in names}
