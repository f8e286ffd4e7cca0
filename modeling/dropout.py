"""Dropout without state: a mask is a pure function of a key.

Keras's own layer draws the same mask on every replica, and its state is lost in a checkpoint.
Here the caller derives the key from the seed, the step and the replica, so a resumed run repeats
an unbroken one and a recomputed layer sees the mask it saw the first time.
"""

import functools

import tensorflow as tf

from modeling.types import Tensor

_GOLDEN_RATIO = 0x9E3779B9
# Odd, and below 2**31, so that it is an int32 too.
_MULTIPLIER = 0x2C1B3C6D


def _scramble(bits: Tensor) -> Tensor:
    """Hashes uint32 so that the high bits depend on all the input (MurmurHash3's constants)."""
    for shift, multiplier in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        bits = tf.bitwise.bitwise_xor(bits, tf.bitwise.right_shift(bits, shift))
        bits *= tf.constant(multiplier, tf.uint32)
    return bits


def subkey(key: Tensor | None, index: int | Tensor) -> Tensor | None:
    """Returns an independent key for each index. None, for no dropout, passes through."""
    if key is None:
        return None
    offset = (tf.cast(index, tf.uint32) + 1) * tf.constant(_GOLDEN_RATIO, tf.uint32)
    return _scramble(_scramble(tf.cast(key, tf.uint32)) + offset)


def dropout(values: Tensor, rate: float, key: Tensor | None) -> Tensor:
    """Zeroes a share `rate` of `values` and scales the rest to keep their mean."""
    if key is None or rate == 0:
        return values
    keep = is_kept(*mask_keys(values, key), rate)
    return values * (tf.cast(keep, values.dtype) * (1 / (1 - rate)))


def mask_keys(values: Tensor, key: Tensor) -> tuple[Tensor, Tensor]:
    """Returns random bits for each row of `values`, which may have any rank, and each column."""
    *row_sizes, num_columns = tf.unstack(tf.shape(values, _counting_type()), values.shape.rank)

    def extended(keys: Tensor, size: Tensor) -> Tensor:
        indices = tf.cast(tf.range(size), tf.uint32)
        return (keys[..., None] + indices) * tf.constant(_GOLDEN_RATIO, tf.uint32)

    rows = functools.reduce(extended, row_sizes, key)
    return _scramble(rows), _scramble(extended(tf.bitwise.invert(key), num_columns))


def is_kept(rows: Tensor, columns: Tensor, rate: float) -> Tensor:
    """Draws a mask from `mask_keys`, which may be uint32 or the same bits as int32.

    An element costs two operations, which fuse into the surrounding loop. Philox, TensorFlow's
    generator, needs ten rounds and a pass over memory of its own.
    """
    bits = tf.bitwise.bitwise_xor(rows[..., None], columns) * _MULTIPLIER
    if bits.dtype == tf.int32:
        return tf.bitwise.bitwise_xor(bits, -(2**31)) >= int(rate * 2**32) - 2**31
    return bits >= int(rate * 2**32)


def _counting_type() -> tf.DType:
    """Returns int64 on a GPU, which outside XLA would leave a range of int32 to the CPU."""
    return tf.int64 if tf.config.get_visible_devices("GPU") else tf.int32
