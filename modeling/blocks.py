"""Keras's building blocks with BERT's settings, which all differ from Keras's defaults."""

import math
from collections.abc import Callable
from typing import Any

import keras
from keras import ops

from modeling.config import BertConfig
from modeling.types import Tensor, Variable


def initializer(stddev: float) -> keras.Initializer:
    return keras.initializers.TruncatedNormal(stddev=stddev)


def activation(config: BertConfig) -> Callable[[Tensor], Tensor]:
    if config.activation == "gelu":
        return _tanh_gelu if config.gelu_form == "tanh" else _erf_gelu
    return keras.activations.get(config.activation)


def _tanh_gelu(x: Tensor) -> Tensor:
    return 0.5 * x * (1 + ops.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))


def _erf_gelu(x: Tensor) -> Tensor:
    return 0.5 * x * (1 + ops.erf(x * math.sqrt(0.5)))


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

    def layer_norm(self, name: str) -> keras.layers.LayerNormalization:
        layer = keras.layers.LayerNormalization(
            epsilon=self.config.layer_norm_eps, dtype=self.dtype_policy, name=name
        )
        layer.build((None, self.config.hidden_size))
        return layer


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
