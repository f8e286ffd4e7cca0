"""A stored model with one more layer, which puts the mean of all tokens in the place of [CLS].

An embedder is trained for that mean, and a classifier reads [CLS]. With zeros for queries and keys,
attention takes the mean. So the classifier is stock BERT, which every export and release can read.
"""

import dataclasses

import numpy as np

from core.errors import InputError
from model_io.checkpoints import Weights
from model_io.stored_model import StoredModel
from modeling.config import BertConfig

# The mean outweighs the token's own vector so many times.
_GAIN = 30.0
# The pooler passes the vector on, where its tanh is nearly straight.
_POOLER_SCALE = 0.3
# It lifts the vector above the bend of a pooler's ReLU or GELU.
_RELU_OFFSET = 1.0


class _WithMeanLayer:
    def __init__(self, model: StoredModel) -> None:
        config, self._stored = model.spec.config, model.weights
        first, new = (f"bert/encoder/layer_{n}/" for n in (0, config.num_hidden_layers))
        shapes = {
            name.replace(first, new): self._stored.shapes[name]
            for name in model.model_weight_names()
            if name.startswith(first)
        }
        self._made = {
            name: np.full(shape, name.endswith("/gamma"), np.float32)
            for name, shape in shapes.items()
        }
        identity = np.eye(config.hidden_size, dtype=np.float32)
        offset = 0.0 if config.traits.pooler_activation == "tanh" else _RELU_OFFSET
        self._made |= {
            f"{new}attention/self/value/kernel": identity * _GAIN**0.5,
            f"{new}attention/output/dense/kernel": identity * _GAIN**0.5,
            "bert/pooler/dense/kernel": identity * _POOLER_SCALE,
            "bert/pooler/dense/bias": np.full(config.hidden_size, offset, np.float32),
        }
        # A stored head would read other vectors.
        encoder = {k: shape for k, shape in self._stored.shapes.items() if k.startswith("bert/")}
        self.fingerprint = self._stored.fingerprint
        self.old_fingerprint = self._stored.old_fingerprint
        self.shapes = encoder | {name: array.shape for name, array in self._made.items()}

    def read(self, name: str) -> np.ndarray:
        return self._made[name] if name in self._made else self._stored.read(name)


def can_pool_by_mean(config: BertConfig) -> bool:
    """Whether a layer can take the mean. MPNet's all share a bias that favours some distances."""
    return config.traits.layers == "bert" or config.traits.pools_tokens


def with_mean_layer(model: StoredModel) -> StoredModel:
    config = model.spec.config
    if not can_pool_by_mean(config):
        raise InputError(f"a classifier on {model.name} can read only [CLS]. Leave out --pooling.")
    weights: Weights = model.weights
    if config.traits.pools_tokens:  # It needs no layer for that.
        settings = config.to_dict() | {"classifier_pooling": "mean"}
    elif _ends_in_mean_layer(model):
        return model
    else:
        settings = config.to_dict() | {"num_hidden_layers": config.num_hidden_layers + 1}
        weights = _WithMeanLayer(model)
    overrides = model.overrides._replace(bert_config_file=None)
    return dataclasses.replace(model, weights=weights, settings=settings, overrides=overrides)


def _ends_in_mean_layer(model: StoredModel) -> bool:
    """Such a layer's queries and keys give each other no gradient, so they stay zero."""
    last = model.spec.config.num_hidden_layers - 1
    return not model.weights.read(f"bert/encoder/layer_{last}/attention/self/query/kernel").any()
