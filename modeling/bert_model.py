"""BERT as an ordinary Keras model on padded ids."""

from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any, Self

import keras
import tensorflow as tf
from keras import ops

from core.arguments import wrong_argument
from core.errors import InputError
from modeling.config import BertConfig
from modeling.fused_ops import free_gradients_with_graph, recording
from modeling.layers import scoped
from modeling.relatives import new_encoder
from modeling.types import Tensor, Variable

# Each input's name in the original, and in transformers.
_INPUT_NAMES = {
    "input_ids": "input_ids",
    "inputs_embeds": "inputs_embeds",
    "input_mask": "input_mask",
    "attention_mask": "input_mask",
    "segment_ids": "segment_ids",
    "token_type_ids": "segment_ids",
}


def _under_our_names(inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
    if not isinstance(inputs, Mapping):
        raise wrong_argument("inputs", 'a dict such as {"input_ids": ids}', inputs)
    renamed = {_INPUT_NAMES.get(name): array for name, array in inputs.items()}
    has_tokens_once = ("input_ids" in renamed) != ("inputs_embeds" in renamed)
    if None in renamed or not has_tokens_once or len(renamed) < len(inputs):
        raise InputError(
            f"BertModel got {', '.join(map(str, inputs))}. It takes input_ids or inputs_embeds, "
            "and optionally input_mask (or attention_mask) and segment_ids (or token_type_ids)."
        )
    return {_INPUT_NAMES[name]: array for name, array in inputs.items()}


def padded_rows(inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Returns the original's three inputs as the encoder's rows, with one sequence in each."""
    token_ids = ops.cast(inputs["input_ids"], "int32")
    zeros = ops.zeros_like(token_ids)
    return {
        "token_ids": token_ids,
        "segment_ids": ops.cast(inputs.get("segment_ids", zeros), "int32"),
        "position_ids": zeros + tf.range(ops.shape(token_ids)[1]),
        "sequence_ids": ops.cast(inputs.get("input_mask", zeros + 1), "int32"),
    }


def _embedded_rows(inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Returns rows whose table of words is `inputs_embeds`, with an id for each of its vectors."""
    vectors = inputs["inputs_embeds"]
    num_rows, length, size = ops.shape(vectors)
    ids = tf.reshape(tf.range(num_rows * length), (num_rows, length))
    return padded_rows({**inputs, "input_ids": ids}) | {"words": tf.reshape(vectors, (-1, size))}


@keras.saving.register_keras_serializable(package="bertkit", name="BertModel")
class BertModel(keras.Model):
    """The encoder, for use inside your own Keras models.

    Call it with a dict of [batch, length] integers: `input_ids`, and optionally `input_mask` or
    `attention_mask` (1 for a token, 0 for padding), and `segment_ids` or `token_type_ids`.
    It returns a dict of `pooled_output` [batch, hidden], `sequence_output` and `embedding_output`
    [batch, length, hidden], and `all_encoder_layers`, a list with each layer's output. Those with
    a length carry the mask, so later Keras layers skip the padding.

    `inputs_embeds`, vectors like the rows of `embedding_table`, can take the place of `input_ids`.
    With `return_attention_scores=True` it returns that dict and a list with each layer's attention
    probabilities, [batch, heads, query, key]. Its `layers` are named "embeddings", "layer_0" and
    so on, and "pooler": `get_layer("layer_0").trainable = False` freezes one.

    Args:
        config: Its sizes. The weights are new; `load_encoder` gives stored ones.
        **kwargs: Those of a Keras model, such as `name` and `dtype`.

    Example:
        model = BertModel(BertConfig.named("tiny"))
        model({"input_ids": np.array([[101, 7592, 102]])})["pooled_output"]
    """

    def __init__(self, config: BertConfig, **kwargs: Any) -> None:
        if not isinstance(config, BertConfig):
            raise wrong_argument("config", "a BertConfig", config)
        super().__init__(**kwargs)
        self.config = config
        self.encoder = new_encoder(config, dtype=self.dtype_policy, name="bert")
        self.seed_generator = keras.random.SeedGenerator()
        self.built = True

    @property
    def embedding_table(self) -> Variable:
        return self.encoder.embeddings.words

    @property
    def layers(self) -> list[keras.Layer]:
        return self.encoder._flatten_layers(include_self=False, recursive=False)

    def call(
        self,
        inputs: Mapping[str, Tensor],
        training: bool = False,
        return_attention_scores: bool = False,
    ) -> Any:
        inputs = _under_our_names(inputs)
        rows = padded_rows(inputs) if "input_ids" in inputs else _embedded_rows(inputs)
        num_rows, length = ops.shape(rows["token_ids"])
        if isinstance(length, int) and length > self.config.max_position_embeddings:
            raise ValueError(
                f"the input has length {length}, but the model has only "
                f"{self.config.max_position_embeddings} positions"
            )
        key = None
        if training:
            key = keras.random.randint((), 0, 2**31 - 1, seed=self.seed_generator)
        watched = recording(self.encoder.probabilities_block)
        with watched if return_attention_scores else nullcontext() as attention:
            outputs = self.encoder(rows, key=key)
        shape = (num_rows, length, self.config.hidden_size)
        embedded, *layers = (ops.reshape(hidden, shape) for hidden in outputs)
        vectors = {
            "pooled_output": self.encoder.pool(rows, outputs[-1]),
            "sequence_output": layers[-1],
            "embedding_output": embedded,
            "all_encoder_layers": layers,
        }
        free_gradients_with_graph()
        return (vectors, attention) if return_attention_scores else vectors

    def compute_mask(self, inputs: Mapping[str, Tensor], mask: Any = None) -> dict[str, Any] | None:
        input_mask = _under_our_names(inputs).get("input_mask")
        if input_mask is None:
            return None
        is_token = ops.cast(input_mask, "bool")
        return {
            "pooled_output": None,
            "sequence_output": is_token,
            "embedding_output": is_token,
            "all_encoder_layers": [is_token] * self.config.num_hidden_layers,
        }

    def named_weights(self) -> dict[str, Variable]:
        """Returns every weight, under its name in the original's checkpoints."""
        return scoped({"bert": self.encoder})

    def get_config(self) -> dict[str, Any]:
        return {
            "config": self.config.to_dict(),
            "name": self.name,
            "trainable": self.trainable,
            "dtype": self.dtype_policy.name,
            "frozen": [layer.name for layer in self.layers if not layer.trainable],
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        arguments = {**config, "config": BertConfig.from_dict(config["config"])}
        frozen = arguments.pop("frozen", ())
        model = cls(**arguments)
        for name in frozen:
            model.get_layer(name).trainable = False
        return model
