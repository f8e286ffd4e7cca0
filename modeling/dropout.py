"""Dropout without state: a mask is a pure function of a key.

Keras's own layer draws the same mask on every replica, and its state is lost in a checkpoint.
Here the caller derives the key from the seed, the step and the replica, so a resumed run repeats
an unbroken one and a recomputed layer sees the mask it saw the first time.
"""

import tensorflow as tf

from modeling.types import Tensor

_GOLDEN_RATIO = 0x9E3779B9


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
    # Hashing each element's index fuses into the surrounding loop. Philox, TensorFlow's
    # generator, needs ten rounds and a pass over memory of its own.
    count = tf.size(values, _counting_type())
    index = tf.cast(tf.reshape(tf.range(count), tf.shape(values)), tf.uint32)
    bits = _scramble(tf.bitwise.bitwise_xor(index * tf.constant(_GOLDEN_RATIO, tf.uint32), key))
    keep = bits >= tf.constant(int(rate * 2**32), tf.uint32)
    return values * (tf.cast(keep, values.dtype) * (1 / (1 - rate)))


def _counting_type() -> tf.DType:
    """Returns int64 on a GPU, which outside XLA would leave a range of int32 to the CPU."""
    return tf.int64 if tf.config.get_visible_devices("GPU") else tf.int32
