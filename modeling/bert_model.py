"""BERT as an ordinary Keras model on padded ids."""

from collections.abc import Mapping
from typing import Any, Self

import keras
import tensorflow as tf
from keras import ops

from core.argument_types import wrong_argument
from modeling.blocks import scoped
from modeling.config import BertConfig
from modeling.encoder import Encoder
from modeling.types import Tensor, Variable


def padded_rows(inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The original's three inputs as the encoder's rows, with one sequence in each."""
    token_ids = ops.cast(inputs["input_ids"], "int32")
    zeros = ops.zeros_like(token_ids)
    return {
        "token_ids": token_ids,
        "segment_ids": ops.cast(inputs.get("segment_ids", zeros), "int32"),
        "position_ids": zeros + tf.range(ops.shape(token_ids)[1]),
        "sequence_ids": ops.cast(inputs.get("input_mask", zeros + 1), "int32"),
    }


@keras.saving.register_keras_serializable(package="bertkit", name="BertModel")
class BertModel(keras.Model):
    """The encoder, for use inside your own Keras models.

    It takes a dict of [batch, length] integers: `input_ids`, and optionally `input_mask` (1 for
    a token, 0 for padding) and `segment_ids`. It returns a dict of `pooled_output`
    [batch, hidden], `sequence_output` and `embedding_output` [batch, length, hidden], and
    `all_encoder_layers`, a list with each layer's output.
    """

    def __init__(self, config: BertConfig, **kwargs: Any) -> None:
        if not isinstance(config, BertConfig):
            raise wrong_argument("config", "a BertConfig", config)
        super().__init__(**kwargs)
        self.config = config
        self.encoder = Encoder(config, dtype=self.dtype_policy, name="bert")
        self.seed_generator = keras.random.SeedGenerator()
        self.built = True

    @property
    def embedding_table(self) -> Variable:
        return self.encoder.embeddings.words

    def call(self, inputs: Mapping[str, Tensor], training: bool = False) -> dict[str, Any]:
        num_rows, length = ops.shape(inputs["input_ids"])
        if isinstance(length, int) and length > self.config.max_position_embeddings:
            raise ValueError(
                f"input_ids has length {length}, but the model has only "
                f"{self.config.max_position_embeddings} positions"
            )
        key = None
        if training:
            key = keras.random.randint((), 0, 2**31 - 1, seed=self.seed_generator)
        rows = padded_rows(inputs)
        outputs = self.encoder(rows, key=key)
        shape = (num_rows, length, self.config.hidden_size)
        embedded, *layers = (ops.reshape(hidden, shape) for hidden in outputs)
        return {
            "pooled_output": self.encoder.pool(rows, outputs[-1]),
            "sequence_output": layers[-1],
            "embedding_output": embedded,
            "all_encoder_layers": layers,
        }

    def named_weights(self) -> dict[str, Variable]:
        """Every weight, under its name in the original's checkpoints."""
        return scoped({"bert": self.encoder})

    def get_config(self) -> dict[str, Any]:
        return {
            "config": self.config.to_dict(),
            "name": self.name,
            "trainable": self.trainable,
            "dtype": self.dtype_policy.name,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**{**config, "config": BertConfig.from_dict(config["config"])})
