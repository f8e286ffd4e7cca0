"""Keras's building blocks with BERT's settings, which all differ from Keras's defaults."""

import functools
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf
from keras import ops

from modeling.config import BertConfig
from modeling.dropout import dropout
from modeling.lean_ops import erf_gelu, standardize, tanh_gelu
from modeling.pieces import Biased, piece
from modeling.types import Tensor, Variable


def initializer(stddev: float) -> keras.Initializer:
    # Made in any case, since it draws a seed, and the seeds of later weights depend on that.
    normal = keras.initializers.TruncatedNormal(stddev=stddev)
    return normal if stddev else keras.initializers.Zeros()


_GELUS = {"tanh": piece(tanh_gelu), "erf": piece(erf_gelu)}


def activation(config: BertConfig) -> Callable[[Tensor], Tensor]:
    if config.activation == "gelu":
        return _GELUS[config.gelu_form]
    return _plain_activation(config.activation)


@functools.cache
def _plain_activation(name: str) -> Callable[[Tensor], Tensor]:
    return piece(keras.activations.get(name))


def before_bias(dense: keras.layers.Dense, inputs: Tensor) -> Biased:
    """The layer's output, in the form that only a piece takes."""
    kernel, bias = (ops.cast(weight, inputs.dtype) for weight in (dense.kernel, dense.bias))
    return Biased(tf.matmul(inputs, kernel), bias)


class LayerNorm(keras.layers.Layer):
    def __init__(self, size: int, epsilon: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.epsilon = epsilon
        self.gamma = self.add_weight(
            shape=(size,), initializer="ones", autocast=False, name="gamma"
        )
        self.beta = self.add_weight(shape=(size,), initializer="zeros", autocast=False, name="beta")
        self.built = True

    def call(
        self, hidden: Tensor, change: Tensor = None, rate: float = 0.0, key: Tensor = None
    ) -> Tensor:
        """A `change` gets dropout, and is added first."""
        terms = [hidden] if change is None else [hidden, change]
        return _normalized(self.gamma, self.beta, *terms, epsilon=self.epsilon, rate=rate, key=key)


@piece
def _normalized(
    gamma: Tensor, beta: Tensor, *terms: Tensor, epsilon: float, rate: float, key: Tensor
) -> Tensor:
    total = terms[0] + dropout(terms[1], rate, key) if terms[1:] else terms[0]
    return ops.cast(standardize(total, epsilon) * gamma + beta, total.dtype)


class Block(keras.layers.Layer):
    """A layer that is built from a config, and knows its weights' names in the original."""

    def __init__(self, config: BertConfig, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.config = config
        # Every size is in the config, so subclasses create their weights as they start.
        self.built = True

    def named_weights(self) -> dict[str, Variable]:
        raise NotImplementedError

    def dense(self, name: str, inputs: int, outputs: int) -> keras.layers.Dense:
        layer = keras.layers.Dense(
            outputs,
            kernel_initializer=initializer(self.config.initializer_range),
            dtype=self.dtype_policy,
            name=name,
        )
        layer.build((None, inputs))
        return layer

    def layer_norm(self, name: str) -> LayerNorm:
        config = self.config
        return LayerNorm(
            config.hidden_size, config.layer_norm_eps, dtype=self.dtype_policy, name=name
        )


def scoped(layers: dict[str, keras.layers.Layer]) -> dict[str, Variable]:
    """The layers' weights, each named "scope/weight"."""
    named = {}
    for scope, layer in layers.items():
        if hasattr(layer, "named_weights"):
            own = layer.named_weights()
        else:
            own = {weight.name: weight for weight in layer.weights}
        named.update({f"{scope}/{name}": weight for name, weight in own.items()})
    return named
