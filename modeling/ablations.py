"""What the ablations put on the encoder: a BiLSTM (section 5.1) and fixed features (5.3)."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from modeling.config import BertConfig
from modeling.dropout import dropout
from modeling.encoder import Encoder
from modeling.flops import TRAIN_FLOPS_FACTOR, layer_flops
from modeling.layers import BertLayer, scoped
from modeling.relatives import new_encoder
from modeling.types import Batch, Tensor, Variable


class Ablation(BertLayer):
    """Stands between the encoder and a token-level head. With `feature_layers`, it alone learns."""

    def __init__(
        self,
        config: BertConfig,
        bilstm_layers: int = 0,
        bilstm_size: int | None = None,
        feature_layers: Sequence[int] = (),
        feature_mix: str = "concat",
        has_rtl_encoder: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(config, **kwargs)
        self.features = None
        self.size = config.hidden_size
        if feature_layers:
            self.features = Features(config, feature_layers, feature_mix, has_rtl_encoder, **kwargs)
            self.size = self.features.size
        self.bilstm = []
        for _ in range(bilstm_layers):
            self.bilstm.append(BiLSTM(self.size, bilstm_size or config.hidden_size))
            self.size = 2 * self.bilstm[-1].units

    def token_vectors(self, encoder: Encoder, batch: Batch, key: Tensor) -> Tensor:
        """Returns what the head reads, [T, size]."""
        if self.features:
            features = self.features(encoder(batch), batch)
            hidden = dropout(features, self.config.hidden_dropout_prob, key)
        else:
            hidden = encoder(batch, key=key)[-1]
        sequence_ids = batch["sequence_ids"]
        rows = tf.reshape(hidden, (*tf.unstack(tf.shape(sequence_ids)), hidden.shape[-1]))
        for layer in self.bilstm:
            rows = layer(rows, sequence_ids)
        return tf.reshape(rows, (-1, self.size))

    def named_weights(self) -> dict[str, Variable]:
        layers = {f"bilstm/layer_{index}": layer for index, layer in enumerate(self.bilstm)}
        return scoped({"features": self.features} | layers if self.features else layers)

    def training_flops(self, lengths: Sequence[int]) -> int:
        size = sum(math.prod(weight.shape) for layer in self.bilstm for weight in layer.weights)
        total = TRAIN_FLOPS_FACTOR * 2 * size * sum(lengths)
        if self.features and self.features.rtl_encoder:
            one_layer = sum(layer_flops(self.config, length) for length in lengths)
            total += self.config.num_hidden_layers * one_layer
        return total


class Features(BertLayer):
    """Concatenates the chosen layers, or learns their weighted sum. Layer 0 is the embeddings.

    With `has_rtl_encoder` it holds a right-to-left encoder of its own, whose vectors go beside
    those of the left-to-right one that it is called with. That is ELMo's way.
    """

    def __init__(
        self,
        config: BertConfig,
        layers: Sequence[int],
        mix: str,
        has_rtl_encoder: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(config, **kwargs)
        self.chosen = tuple(layers)
        self.size = config.hidden_size * (2 if has_rtl_encoder else 1)
        self.rtl_encoder = self.layer_logits = None
        if has_rtl_encoder:
            backwards = dataclasses.replace(config, direction="rtl")
            self.rtl_encoder = new_encoder(backwards, dtype=self.dtype_policy, name="rtl_encoder")
            self.rtl_encoder.trainable = False
        if mix == "weighted_sum":
            self.layer_logits = self.add_weight(
                shape=(len(layers),), initializer="zeros", autocast=False, name="layer_logits"
            )
        else:
            self.size *= len(layers)

    def call(self, layers: Sequence[Tensor], rows: Batch) -> Tensor:
        """Returns [T, size] in float32, from the encoder's outputs for these rows."""
        by_encoder = [layers, self.rtl_encoder(rows)] if self.rtl_encoder else [layers]
        chosen = [tf.concat([each[index] for each in by_encoder], -1) for index in self.chosen]
        chosen = [tf.stop_gradient(tf.cast(each, tf.float32)) for each in chosen]
        if self.layer_logits is None:
            return tf.concat(chosen, -1)
        shares = tf.unstack(tf.nn.softmax(self.layer_logits))
        return tf.add_n([share * each for share, each in zip(shares, chosen, strict=True)])

    def named_weights(self) -> dict[str, Variable]:
        named = scoped({"rtl_encoder": self.rtl_encoder}) if self.rtl_encoder else {}
        return named if self.layer_logits is None else named | {"layer_logits": self.layer_logits}


class BiLSTM(keras.layers.Layer):
    """A bidirectional LSTM from packed rows [R, L, inputs] to [R, L, 2 * units], in float32.

    Keras's LSTM cannot start afresh in the middle of a row. The gates, their order and their
    initial values are the same as its. Each weight holds both directions.
    """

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
