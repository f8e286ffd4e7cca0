"""The feature-based approach: fixed vectors from a frozen encoder's layers."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf

from modeling.blocks import Block, scoped
from modeling.config import BertConfig
from modeling.encoder import Encoder
from modeling.types import Tensor, Variable


class Features(Block):
    """The chosen layers, side by side or in a learned weighted sum. Layer 0 is the embeddings.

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
        self.size = config.hidden_size * (1 + has_rtl_encoder)
        self.rtl_encoder = self.layer_logits = None
        if has_rtl_encoder:
            backwards = dataclasses.replace(config, direction="rtl")
            self.rtl_encoder = Encoder(backwards, dtype=self.dtype_policy, name="rtl_encoder")
            self.rtl_encoder.trainable = False
        if mix == "weighted_sum":
            self.layer_logits = self.add_weight(
                shape=(len(layers),), initializer="zeros", autocast=False, name="layer_logits"
            )
        else:
            self.size *= len(layers)

    def call(self, layers: Sequence[Tensor], rows: Mapping[str, Tensor]) -> Tensor:
        """[T, size] in float32, from the encoder's outputs for these rows."""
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
