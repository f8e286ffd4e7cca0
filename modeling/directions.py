"""Left-to-right and right-to-left encoders, for the ablation in section 5.1.

For BERT itself, whose direction is "both", these functions change nothing.
"""

import tensorflow as tf
from keras import ops

from modeling.attention import attention_mask
from modeling.types import Batch, Tensor


def mask_and_positions(rows: Batch, direction: str) -> tuple[Tensor, Tensor]:
    """Returns the attention mask and the position ids of an encoder that reads in `direction`."""
    visible = attention_mask(rows["sequence_ids"])
    if direction == "both":
        return visible, rows["position_ids"]
    columns = tf.range(tf.shape(rows["sequence_ids"])[1])
    queries, keys = columns[:, None], columns[None, :]
    if direction == "ltr":
        return visible & (keys <= queries), rows["position_ids"]
    # Counted from the left, a position would tell how much text is still to come.
    visible &= keys >= queries
    num_seen = ops.sum(ops.cast(visible[:, 0], "int32"), axis=-1)
    return visible, ops.where(rows["sequence_ids"] > 0, num_seen - 1, 0)


def summary_positions(rows: Batch, cls_positions: Tensor, direction: str) -> Tensor:
    """Returns the token that sees all of each sequence: [CLS] or, left to right, the last."""
    if direction != "ltr":
        return cls_positions
    lengths = ops.sum(ops.cast(attention_mask(rows["sequence_ids"]), "int32"), axis=-1)
    return cls_positions + tf.gather(ops.ravel(lengths), cls_positions) - 1
