"""The output layers. Each returns float32 logits, whatever the compute precision."""

from typing import Any

import tensorflow as tf
from keras import ops

from modeling.blocks import Block, activation, initializer, scoped
from modeling.config import BertConfig
from modeling.dropout import dropout
from modeling.lean_ops import log_sum_of_exp_logits
from modeling.types import Tensor, Variable

# The original fixes both for its fine-tuning heads, whatever the config says.
_HEAD_STDDEV = 0.02
_HEAD_DROPOUT = 0.1


class OutputLayer(Block):
    """A linear layer stored as the original stores its heads: outputs first."""

    def __init__(
        self,
        config: BertConfig,
        num_outputs: int,
        stddev: float = _HEAD_STDDEV,
        num_inputs: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(config, **{**kwargs, "dtype": "float32"})
        self.kernel = self.add_weight(
            shape=(num_outputs, num_inputs or config.hidden_size),
            initializer=initializer(stddev),
            name="output_weights",
        )
        self.bias = self.add_weight(shape=(num_outputs,), initializer="zeros", name="output_bias")

    def call(self, hidden: Tensor) -> Tensor:
        return ops.einsum("th,oh->to", hidden, self.kernel) + self.bias

    def named_weights(self) -> dict[str, Variable]:
        return {"output_weights": self.kernel, "output_bias": self.bias}


class ClassificationHead(OutputLayer):
    """Scores for each label, from the vector of a sequence or of a token."""

    def call(self, hidden: Tensor, key: Tensor = None) -> Tensor:
        # A config without dropout asks for a deterministic model, so it silences this one too.
        rate = _HEAD_DROPOUT if self.config.hidden_dropout_prob else 0.0
        return super().call(dropout(hidden, rate, key))


class NextSentenceHead(OutputLayer):
    """Whether the second segment follows the first (0) or is random (1)."""

    def __init__(self, config: BertConfig, **kwargs: Any) -> None:
        super().__init__(config, 2, config.initializer_range, **kwargs)


class MaskedLMHead(Block):
    """Scores over the vocabulary. The decoder is the word embedding table itself."""

    def __init__(self, config: BertConfig, **kwargs: Any) -> None:
        super().__init__(config, **kwargs)
        self.transform = self.dense("dense", config.hidden_size, config.hidden_size)
        self.norm = self.layer_norm("layer_norm")
        self.bias = self.add_weight(
            shape=(config.vocab_size,), initializer="zeros", autocast=False, name="output_bias"
        )

    def call(self, hidden: Tensor, word_embeddings: Tensor) -> Tensor:
        hidden = self._transformed(hidden)
        logits = ops.einsum("th,vh->tv", hidden, ops.cast(word_embeddings, hidden.dtype))
        return ops.cast(logits, "float32") + self.bias

    def losses(self, hidden: Tensor, word_embeddings: Tensor, targets: Tensor) -> Tensor:
        """The cross-entropy of the logits, in a form that is quicker to learn from."""
        hidden, bias = self._transformed(hidden), tf.convert_to_tensor(self.bias)
        table = tf.convert_to_tensor(word_embeddings)
        of_target = ops.sum(ops.cast(hidden, "float32") * tf.gather(table, targets), axis=-1)
        of_all = log_sum_of_exp_logits(hidden, ops.cast(table, hidden.dtype), bias)
        return of_all - of_target - tf.gather(bias, targets)

    def _transformed(self, hidden: Tensor) -> Tensor:
        return self.norm(activation(self.config)(self.transform(hidden)))

    def named_weights(self) -> dict[str, Variable]:
        transform = scoped({"transform/dense": self.transform, "transform/LayerNorm": self.norm})
        return transform | {"output_bias": self.bias}
