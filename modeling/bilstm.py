"""A bidirectional LSTM over packed rows, for the paper's ablations.

Keras's LSTM can skip padding, but cannot start afresh in the middle of a row. The gates, their
order and their initial values are the same as its.
"""

from typing import Any

import keras
import tensorflow as tf

from modeling.blocks import scoped
from modeling.types import Tensor, Variable


class BiLSTM(keras.layers.Layer):
    """From [R, L, inputs] to [R, L, 2 * units], in float32. Each weight holds both directions."""

    def __init__(self, inputs: int, units: int, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        self.units = units
        self.kernel = self._matrices("kernel", keras.initializers.GlorotUniform, inputs)
        self.recurrent = self._matrices("recurrent_kernel", keras.initializers.Orthogonal, units)
        # A vector, so that it is spared weight decay like every other bias.
        self.bias = self.add_weight(
            shape=(2 * 4 * units,),
            initializer=lambda *_, **__: tf.repeat([0.0, 1.0, 0.0, 0.0] * 2, units),
            name="bias",
        )
        self.built = True

    def _matrices(self, name: str, initializer: Any, rows: int) -> Variable:
        shape, initializers = (rows, 4 * self.units), (initializer(), initializer())
        return self.add_weight(
            shape=(2, *shape),
            initializer=lambda *_, **__: tf.stack([each(shape) for each in initializers]),
            name=name,
        )

    def call(self, hidden: Tensor, sequence_ids: Tensor) -> Tensor:
        num_rows, length = tf.unstack(tf.shape(sequence_ids))
        # Both directions advance in one loop: [L, direction, R, ...].
        inputs, ids = _both_ways(hidden), _both_ways(sequence_ids[..., None])
        driven = tf.einsum("ldri,dig->ldrg", inputs, self.kernel)
        driven += tf.reshape(self.bias, (2, 1, -1))
        goes_on = tf.cast(tf.equal(ids, tf.concat([ids[:1], ids[:-1]], 0)), tf.float32)
        # Lists, since the gradient of a slice would be as large as the whole at every step.
        driven_at = tf.TensorArray(tf.float32, length).unstack(driven)
        recurrent = tf.convert_to_tensor(self.recurrent)

        def advance(at: Tensor, output: Tensor, cell: Tensor, outputs: Any) -> tuple[Any, ...]:
            keep = tf.gather(goes_on, at)
            gates = driven_at.read(at) + tf.matmul(output * keep, recurrent)
            admit, retain, candidate, emit = tf.split(gates, 4, axis=-1)
            cell = tf.sigmoid(retain) * cell * keep + tf.sigmoid(admit) * tf.tanh(candidate)
            output = tf.sigmoid(emit) * tf.tanh(cell)
            return at + 1, output, cell, outputs.write(at, output)

        start = tf.zeros((2, num_rows, self.units))
        *_, outputs = tf.while_loop(
            lambda at, *_: at < length,
            advance,
            (0, start, start, tf.TensorArray(tf.float32, length, element_shape=start.shape)),
            maximum_iterations=length,
        )
        forward, backward = tf.unstack(outputs.stack(), 2, axis=1)
        return tf.transpose(tf.concat([forward, backward[::-1]], -1), (1, 0, 2))


def _both_ways(rows: Tensor) -> Tensor:
    by_position = tf.transpose(rows, (1, 0, 2))
    return tf.stack([by_position, by_position[::-1]], axis=1)


class BiLSTMStack(keras.layers.Layer):
    """From [T, inputs] to [T, size]."""

    def __init__(self, inputs: int, units: int, num_layers: int, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        self.size = 2 * units
        self.stack = [
            BiLSTM(self.size if index else inputs, units, name=f"layer_{index}")
            for index in range(num_layers)
        ]
        self.built = True

    def call(self, hidden: Tensor, sequence_ids: Tensor) -> Tensor:
        rows = tf.reshape(hidden, (*tf.unstack(tf.shape(sequence_ids)), hidden.shape[-1]))
        for layer in self.stack:
            rows = layer(rows, sequence_ids)
        return tf.reshape(rows, (-1, self.size))

    def named_weights(self) -> dict[str, Variable]:
        return scoped({layer.name: layer for layer in self.stack})
