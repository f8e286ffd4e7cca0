"""What the training loop, the predictors and the exports need of any model.

A model reads a packed batch. Besides the encoder's rows it holds `output_positions` [N, K], the
tokens that the head reads, with `output_mask`; and `targets`, with their `weights`.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import tensorflow as tf
from keras import ops

from modeling.ablations import Ablation
from modeling.config import BertConfig
from modeling.dropout import dropout, subkey
from modeling.flops import TRAIN_FLOPS_FACTOR, layer_flops
from modeling.layers import BertLayer, initializer, scoped
from modeling.relatives import new_encoder
from modeling.types import Batch, Tensor, Variable

Shapes = Mapping[str, tuple[int, ...]]

FOR_LOADING: Mapping[str, Any] = {"dtype": "float32", "will_be_loaded": True}
_ABLATION_SETTINGS = (
    "bilstm_layers",
    "bilstm_size",
    "feature_layers",
    "feature_mix",
    "has_rtl_encoder",
)


class TaskModel(BertLayer):
    """The encoder and a head. Calling it gives outputs [N, K, ...]."""

    uses_pooler = True
    # Whether an export has an output for each token, and not one for each row.
    reads_every_token = True
    # For a loss that compares all of a step's examples: see modeling/embedder.py.
    embedding_cache_shape: tuple[int, int] | None = None
    # For weights that are frozen in part, by name: True where an entry learns.
    update_masks: Mapping[str, np.ndarray] = {}

    def __init__(
        self,
        config: BertConfig,
        recompute_activations: bool = False,
        frozen_layers: int | None = None,
        will_be_loaded: bool = False,
        **kwargs: Any,
    ) -> None:
        """With `frozen_layers`, the embeddings and that many layers above them do not learn."""
        # Casting is left to the encoder: targets must stay float32 to stay exact.
        super().__init__(config, autocast=False, **kwargs)
        self.encoder = new_encoder(
            config, recompute_activations, will_be_loaded, dtype=self.dtype_policy, name="bert"
        )
        if frozen_layers is not None:
            for layer in (self.encoder.embeddings, *self.encoder.stack[:frozen_layers]):
                layer.trainable = False

    @classmethod
    def for_weights(cls, config: BertConfig, shapes: Shapes, scope: str, **settings: Any) -> Self:
        """Builds the model for stored weights of these shapes. Its head's are under `scope`."""
        return cls(config, **FOR_LOADING)

    def target_losses(self, batch: Batch, key: Tensor = None) -> Tensor:
        """Returns the loss of each target, shaped like `batch["targets"]`."""
        raise NotImplementedError

    def named_losses(self, batch: Batch, key: Tensor = None) -> dict[str, Tensor]:
        """Returns each term's loss for each target. Training sums the terms' weighted means."""
        return {"loss": self.target_losses(batch, key)}

    def by_loss(self, values: Tensor) -> dict[str, Tensor]:
        """Divides a value for each target among the terms of `named_losses`."""
        return {"loss": values}

    def embedding_cache_rows(self, batch: Batch, key: Tensor) -> Tensor:
        raise NotImplementedError

    def merged_caches(self, cache: Tensor, rows: Tensor) -> Tensor:
        """Adds a micro-batch's rows to the step's cache, which starts as zeros."""
        return cache + rows

    def evaluation_outputs(self, batch: Batch) -> Tensor:
        """Returns what the task's metrics are computed from."""
        return self(batch)

    def exported_outputs(self, rows: Batch, every_token: Tensor) -> dict[str, Tensor]:
        """Returns an export's outputs for padded rows, whose tokens have the indices [R, L]."""
        hidden = self.encoder(rows)[-1]
        return {
            "sequence_output": tf.gather(hidden, every_token),
            "pooled_output": self.encoder.pool(rows, hidden),
        }

    def output_vectors(self, batch: Batch, positions: Tensor, key: Tensor) -> Tensor:
        """Returns the final vectors [N * K, H] of a few tokens, and computes no others."""
        return self.encoder(batch, positions=ops.ravel(positions), key=subkey(key, 0))[-1]

    def last_layer(self, batch: Batch) -> Tensor:
        """Returns the final vectors at the output positions, [N, K, H], whatever the head."""
        return tf.gather(self.encoder(batch)[-1], batch["output_positions"])

    def head_weights(self) -> dict[str, Variable]:
        return {}

    def named_weights(self) -> dict[str, Variable]:
        return scoped({"bert": self.encoder}) | self.head_weights()

    def learned_weights(self) -> dict[str, Variable]:
        """Returns the weights that the loss depends on, and that are not frozen."""
        return {
            name: weight
            for name, weight in self.named_weights().items()
            if weight.trainable and (self.uses_pooler or "/pooler/" not in name)
        }

    @property
    def layer_passes(self) -> int:
        """What training costs the encoder, in forward passes through one layer."""
        return sum(TRAIN_FLOPS_FACTOR if layer.trainable else 1 for layer in self.encoder.stack)

    def training_flops(self, lengths: Sequence[int], num_targets: int) -> int:
        """Counts the FLOPs of training on one example, whose sequences have these lengths."""
        return self.layer_passes * sum(layer_flops(self.config, length) for length in lengths)


class OutputLayer(BertLayer):
    """A linear layer with float32 logits, stored outputs first, as the original's heads are."""

    def __init__(
        self,
        config: BertConfig,
        inputs: int,
        outputs: int,
        dropout_rate: float = 0.0,
        stddev: float = 0.02,
    ) -> None:
        super().__init__(config, dtype="float32")
        # A config without dropout asks for a deterministic model.
        self.dropout_rate = dropout_rate if config.hidden_dropout_prob else 0.0
        self.kernel = self.add_weight((outputs, inputs), initializer(stddev), name="output_weights")
        self.bias = self.add_weight((outputs,), "zeros", name="output_bias")

    def call(self, hidden: Tensor, key: Tensor = None) -> Tensor:
        hidden = dropout(hidden, self.dropout_rate, key)
        return ops.einsum("th,oh->to", hidden, self.kernel) + self.bias

    def named_weights(self) -> dict[str, Variable]:
        return {"output_weights": self.kernel, "output_bias": self.bias}


class FineTuningModel(TaskModel):
    """The encoder and one output layer, `head`, whose weights are stored under `scope`."""

    # The original fixes this, whatever the config says.
    head_dropout = 0.1

    def __init__(
        self, config: BertConfig, num_outputs: int, scope: str = "", **kwargs: Any
    ) -> None:
        settings = {name: kwargs.pop(name) for name in _ABLATION_SETTINGS if name in kwargs}
        super().__init__(config, **kwargs)
        self.scope = scope
        self.ablation = Ablation(config, dtype=self.dtype_policy, **settings) if settings else None
        if self.ablation and self.ablation.features:
            self.encoder.trainable = False
        self.uses_pooler |= config.traits.pools_tokens and not self.ablation
        size = self.ablation.size if self.ablation else config.hidden_size
        self.head = OutputLayer(config, size, num_outputs, self.head_dropout)

    @classmethod
    def for_weights(cls, config: BertConfig, shapes: Shapes, scope: str, **settings: Any) -> Self:
        [num_outputs] = shapes[f"{scope}output_bias"]
        return cls(config, num_outputs=num_outputs, scope=scope, **FOR_LOADING, **settings)

    def token_vectors(self, batch: Batch, key: Tensor) -> Tensor:
        """Returns every token's final vector, [T, H]."""
        if self.ablation:
            return self.ablation.token_vectors(self.encoder, batch, subkey(key, 0))
        hidden = self.encoder(batch, key=subkey(key, 0))[-1]
        return self.encoder.pooler(hidden) if self.config.traits.pools_tokens else hidden

    def head_weights(self) -> dict[str, Variable]:
        weights = self.ablation.named_weights() if self.ablation else {}
        weights |= self.head.named_weights()
        return {self.scope + name: weight for name, weight in weights.items()}

    def training_flops(self, lengths: Sequence[int], num_targets: int) -> int:
        added = self.ablation.training_flops(lengths) if self.ablation else 0
        return super().training_flops(lengths, num_targets) + added


class FeatureExtractor(TaskModel):
    """Gives the chosen layers' vectors for each token, [N, K, layers, H]."""

    uses_pooler = False

    def __init__(
        self, config: BertConfig, layer_indices: Sequence[int] = (-1,), **kwargs: Any
    ) -> None:
        super().__init__(config, **kwargs)
        self.layer_indices = tuple(layer_indices)

    def call(self, batch: Batch) -> Tensor:
        _, *layers = self.encoder(batch)
        chosen = ops.stack([layers[index] for index in self.layer_indices], axis=1)
        return tf.gather(ops.cast(chosen, "float32"), batch["output_positions"])


def by_example(values: Tensor, batch: Batch) -> Tensor:
    """Reshapes [N * K, size] to [N, K, size]."""
    return ops.reshape(values, (*ops.shape(batch["output_positions"]), values.shape[-1]))


def cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    return tf.nn.sparse_softmax_cross_entropy_with_logits(ops.cast(labels, "int32"), logits)
