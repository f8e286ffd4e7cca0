"""The Transformer encoder, reading packed rows.

A row holds several sequences one after another. Positions restart at each, and attention stays
inside each, so a sequence's result does not depend on its neighbours:

    token_ids     [CLS] good [SEP] [CLS] very bad [SEP] [PAD]
    position_ids    0    1     2     0    1    2    3     0
    sequence_ids    1    1     1     2    2    2    2     0

A padded batch is the case of one sequence a row.
"""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import tensorflow as tf
from keras import ops

from modeling.attention import SelfAttention, attention_mask
from modeling.blocks import Block, activation, before_bias, scoped
from modeling.config import BertConfig
from modeling.dropout import subkey
from modeling.embeddings import Embeddings
from modeling.types import Tensor, Variable


class TransformerLayer(Block):
    """Attention, then a feed-forward network, each added to its input and normalised."""

    def __init__(self, config: BertConfig, **kwargs: Any) -> None:
        super().__init__(config, **kwargs)
        hidden, intermediate = config.hidden_size, config.intermediate_size
        self.attention = SelfAttention(config, dtype=self.dtype_policy, name="attention")
        self.attention_dense = self.dense("attention_dense", hidden, hidden)
        self.attention_norm = self.layer_norm("attention_layer_norm")
        self.intermediate_dense = self.dense("intermediate_dense", hidden, intermediate)
        self.output_dense = self.dense("output_dense", intermediate, hidden)
        self.output_norm = self.layer_norm("output_layer_norm")

    def call(
        self, hidden: Tensor, visible: Tensor, positions: Tensor = None, key: Tensor = None
    ) -> Tensor:
        rate = self.config.hidden_dropout_prob
        context = self.attention(hidden, visible, key=subkey(key, 0))  # [T, H]
        if positions is not None:
            # From here on tokens do not interact, so those that nobody reads can go.
            context, hidden = tf.gather(context, positions), tf.gather(hidden, positions)
        attended = before_bias(self.attention_dense, context)
        hidden = self.attention_norm(hidden, attended, rate=rate, key=subkey(key, 1))
        inner = activation(self.config)(before_bias(self.intermediate_dense, hidden))
        transformed = before_bias(self.output_dense, inner)
        return self.output_norm(hidden, transformed, rate=rate, key=subkey(key, 2))

    def named_weights(self) -> dict[str, Variable]:
        return scoped(
            {
                "attention/self": self.attention,
                "attention/output/dense": self.attention_dense,
                "attention/output/LayerNorm": self.attention_norm,
                "intermediate/dense": self.intermediate_dense,
                "output/dense": self.output_dense,
                "output/LayerNorm": self.output_norm,
            }
        )


class Pooler(Block):
    """Turns the final vector of [CLS] into the vector of the whole sequence."""

    def __init__(self, config: BertConfig, **kwargs: Any) -> None:
        super().__init__(config, **kwargs)
        self.projection = self.dense("dense", config.hidden_size, config.hidden_size)

    def call(self, first_tokens: Tensor) -> Tensor:
        squash = ops.relu if self.config.family == "distilbert" else ops.tanh
        return squash(self.projection(first_tokens))

    def named_weights(self) -> dict[str, Variable]:
        return scoped({"dense": self.projection})


class Encoder(Block):
    """Embeddings and the stack of layers: all the weights under `bert/`, the pooler's too."""

    def __init__(
        self,
        config: BertConfig,
        recompute_activations: bool = False,
        will_be_loaded: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(config, **kwargs)
        self.recompute_activations = recompute_activations
        # Drawing random weights takes seconds. A stored model may lack only the pooler's.
        inner = dataclasses.replace(config, initializer_range=0) if will_be_loaded else config
        self.embeddings = Embeddings(inner, dtype=self.dtype_policy, name="embeddings")
        self.stack = [
            TransformerLayer(inner, dtype=self.dtype_policy, name=f"layer_{index}")
            for index in range(config.num_hidden_layers)
        ]
        self.pooler = Pooler(config, dtype=self.dtype_policy, name="pooler")

    def call(
        self, rows: Mapping[str, Tensor], positions: Tensor = None, key: Tensor = None
    ) -> list[Tensor]:
        """The embeddings, then every layer's output, each [T, H].

        `rows` holds `token_ids`, `segment_ids`, `position_ids` and `sequence_ids`, each [R, L].
        Given `positions`, a vector of indices into T, the last layer yields those tokens alone.
        Dropout is on when there is a `key`.
        """
        visible = attention_mask(rows["sequence_ids"], self.config.direction)
        places = rows["position_ids"]
        if self.config.direction == "rtl":
            # Counted from the left, a position would tell how much text is still to come.
            num_seen = ops.sum(ops.cast(visible[:, 0], "int32"), axis=-1)
            places = ops.where(rows["sequence_ids"] > 0, num_seen - 1, 0)
        ids = map(ops.ravel, (rows["token_ids"], rows["segment_ids"], places))
        outputs = [self.embeddings(*ids, key=subkey(key, 0))]
        for number, layer in enumerate(self.stack, start=1):
            forward = functools.partial(
                layer.__call__,
                visible=visible,
                positions=positions if number == len(self.stack) else None,
                key=subkey(key, number),
            )
            if self.recompute_activations:
                forward = tf.recompute_grad(forward)
            outputs.append(forward(outputs[-1]))
        return outputs

    def summary_positions(self, rows: Mapping[str, Tensor], firsts: Tensor) -> Tensor:
        """For each sequence's first token, the one that sees all of it: left to right, its last."""
        if self.config.direction != "ltr":
            return firsts
        lengths = ops.sum(ops.cast(attention_mask(rows["sequence_ids"]), "int32"), axis=-1)
        return firsts + tf.gather(ops.ravel(lengths), firsts) - 1

    def pool(self, rows: Mapping[str, Tensor], hidden: Tensor) -> Tensor:
        """The vector [R, H] of each row's one sequence, from the last layer's [T, H]."""
        num_rows, length = tf.unstack(tf.shape(rows["token_ids"]))
        summaries = self.summary_positions(rows, tf.range(num_rows) * length)
        return self.pooler(tf.gather(hidden, summaries))

    def named_weights(self) -> dict[str, Variable]:
        layers = {f"encoder/layer_{index}": layer for index, layer in enumerate(self.stack)}
        return scoped({"embeddings": self.embeddings, **layers, "pooler": self.pooler})
