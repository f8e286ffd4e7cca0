"""Models with an output for each token: tagging, and finding an answer's span."""

import math
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from modeling.bilstm import BiLSTMStack
from modeling.blocks import scoped
from modeling.config import BertConfig
from modeling.dropout import dropout, subkey
from modeling.features import Features
from modeling.flops import TRAIN_FLOPS_FACTOR, layer_operations
from modeling.heads import ClassificationHead, OutputLayer
from modeling.losses import cross_entropy, position_cross_entropy
from modeling.task_models import Batch, FineTuningModel
from modeling.types import Tensor, Variable


class TokenModel(FineTuningModel):
    """By default the output layer reads the last layer. The ablations put more between them."""

    uses_pooler = False
    head_type: type[OutputLayer]

    def __init__(
        self,
        config: BertConfig,
        num_outputs: int,
        bilstm_layers: int = 0,
        bilstm_size: int | None = None,
        feature_layers: Sequence[int] = (),
        feature_mix: str = "concat",
        has_rtl_encoder: bool = False,
        **kwargs: Any,
    ) -> None:
        """With `feature_layers`, the encoder is frozen and runs without dropout."""
        super().__init__(config, **kwargs)
        self.features = self.bilstm = None
        size = config.hidden_size
        if feature_layers:
            self.encoder.trainable = False
            self.features = Features(
                config,
                feature_layers,
                feature_mix,
                has_rtl_encoder,
                dtype=self.dtype_policy,
                name="features",
            )
            size = self.features.size
        if bilstm_layers:
            units = bilstm_size or config.hidden_size
            self.bilstm = BiLSTMStack(size, units, bilstm_layers, name="bilstm")
            size = self.bilstm.size
        self.head = self.head_type(config, num_outputs, num_inputs=size, name="head")

    def token_vectors(self, batch: Batch, key: Tensor) -> Tensor:
        """What the output layer reads, [T, size]."""
        if self.features:
            features = self.features(self.encoder(batch), batch)
            hidden = dropout(features, self.config.hidden_dropout_prob, subkey(key, 0))
        else:
            hidden = self.encoder(batch, key=subkey(key, 0))[-1]
        return self.bilstm(hidden, batch["sequence_ids"]) if self.bilstm else hidden

    def head_weights(self) -> dict[str, Variable]:
        between = {self.scope + each.name: each for each in (self.features, self.bilstm) if each}
        return scoped(between) | super().head_weights()

    def training_operations(self, lengths: Sequence[int], num_targets: int) -> int:
        total = super().training_operations(lengths, num_targets)
        if self.features and self.features.rtl_encoder:
            one_layer = sum(layer_operations(self.config, length) for length in lengths)
            total += self.config.num_hidden_layers * one_layer
        if self.bilstm:
            size = sum(math.prod(weight.shape) for weight in self.bilstm.weights)
            total += TRAIN_FLOPS_FACTOR * 2 * size * sum(lengths)
        return total


class BertForTokenClassification(TokenModel):
    """Logits [N, K, tags] at the first piece of each word."""

    head_type = ClassificationHead

    def call(self, batch: Batch, key: Tensor = None) -> Tensor:
        logits = self.head(self.token_vectors(batch, key), key=subkey(key, 1))
        return tf.gather(logits, batch["output_positions"])

    def losses(self, batch: Batch, key: Tensor = None) -> Tensor:
        return cross_entropy(self(batch, key=key), batch["targets"])

    def exported_outputs(self, rows: Batch, every_token: Tensor) -> dict[str, Tensor]:
        return {"logits": self({**rows, "output_positions": every_token})}


class BertForQuestionAnswering(TokenModel):
    """Logits [N, K, 2] for each token: that the answer starts there, and that it ends there."""

    head_type = OutputLayer

    def call(self, batch: Batch, key: Tensor = None) -> Tensor:
        return tf.gather(self.head(self.token_vectors(batch, key)), batch["output_positions"])

    def losses(self, batch: Batch, key: Tensor = None) -> Tensor:
        return position_cross_entropy(self(batch, key=key), batch)

    def exported_outputs(self, rows: Batch, every_token: Tensor) -> dict[str, Tensor]:
        logits = self({**rows, "output_positions": every_token})
        return {"start_logits": logits[..., 0], "end_logits": logits[..., 1]}
