"""The loss of each target, for the models to share."""

from collections.abc import Mapping

import tensorflow as tf
from keras import ops

from modeling.types import Tensor

_IMPOSSIBLE_LOGIT = -1e9


def cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    return tf.nn.sparse_softmax_cross_entropy_with_logits(ops.cast(targets, "int32"), logits)


def position_cross_entropy(logits: Tensor, batch: Mapping[str, Tensor]) -> Tensor:
    """For logits [N, K, targets], where each target is the index of one of the K reads."""
    logits = ops.where(batch["output_mask"][..., None] > 0, logits, _IMPOSSIBLE_LOGIT)
    return cross_entropy(ops.transpose(logits, (0, 2, 1)), batch["targets"])
