"""A Keras layer from strings to the inputs of `BertModel`."""

import importlib.util
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf
from tensorflow.python.saved_model import save_context

from core.arguments import as_count, wrong_argument
from core.errors import InputError
from data.tokenization.hf_tokenizer import HuggingFaceVocabulary, tokenizer_of
from data.tokenization.normalized import NormalizingTokenizer
from data.tokenization.rules import NormalizerConfig
from data.tokenization.tokenizer import Tokenizer
from data.tokenization.vocabulary import Vocabulary
from model_io.exported import INPUT_NAMES
from modeling.types import Tensor


@keras.saving.register_keras_serializable(package="bertkit", name="BertPreprocessor")
class BertPreprocessor(keras.layers.Layer):
    """Turns strings into `input_ids`, `input_mask` and `segment_ids`, with the scripts' ids.

    Call it with one string, a batch of them, a tuple (firsts, seconds) or a list of pairs. It works
    in `tf.data` and inside a model. `load_preprocessor` gives a stored model's.

    Args:
        tokenizer: A `Tokenizer`.
        sequence_length: Every sequence is truncated or padded to this many tokens.
        **kwargs: Those of a Keras layer, such as `name`.

    Example:
        preprocessor = BertPreprocessor(Tokenizer("vocab.txt"), sequence_length=64)
        dataset = dataset.batch(32).map(lambda texts, labels: (preprocessor(texts), labels))
    """

    def __init__(self, tokenizer: Tokenizer, sequence_length: int = 128, **kwargs: Any) -> None:
        if not isinstance(tokenizer, Tokenizer):
            raise wrong_argument("tokenizer", "a Tokenizer", tokenizer)
        super().__init__(**kwargs)
        self.tokenizer = tokenizer
        self.sequence_length = as_count(sequence_length, "sequence_length")
        tokenizer("", max_length=self.sequence_length)  # Refuses a length that is too short.
        self._tokenize = self._in_python
        vocabulary = tokenizer.vocabulary
        is_other = isinstance(vocabulary, HuggingFaceVocabulary) or vocabulary.rules.added_tokens
        if not is_other and importlib.util.find_spec("tensorflow_text"):  # Windows has none.
            from export.graph_tokenizer import GraphTokenizer, normalized  # Loads tensorflow-text.

            in_graph = GraphTokenizer(tokenizer, self.sequence_length, keeps_tail=False)
            self._tokenize = lambda batches: in_graph.inputs(*map(normalized, batches))
        # As in Keras's own TextVectorization: strings arrive as they are, and XLA has none.
        self._convert_input_args = False
        self._allow_non_tensor_positional_args = True
        self.supports_jit = False
        self.built = True

    def call(self, texts: Any) -> dict[str, Tensor]:
        columns = _columns(texts)
        inputs = self._tokenize([tf.reshape(column, [-1]) for column in columns])
        shape = (-1, self.sequence_length) if columns[0].shape.rank else (self.sequence_length,)
        outputs = {}
        for name, rows in inputs.items():
            padding = [(0, 0), (0, self.sequence_length - tf.shape(rows)[1])]
            outputs[name] = tf.reshape(tf.pad(rows, padding), shape)
        is_token = outputs["input_mask"] > 0
        outputs["input_ids"] = tf.where(is_token, outputs["input_ids"], self.tokenizer.padding_id)
        return outputs

    def _in_python(self, batches: list[Tensor]) -> dict[str, Tensor]:
        """Tokenizes where TensorFlow has no operations for the tokenizer."""
        if save_context.in_save_context():
            raise InputError(
                "this model's tokenizer runs in Python, so a SavedModel cannot hold it. Save the "
                "model as a .keras file, or export it without the preprocessor."
            )

        def tokenize(*columns: np.ndarray) -> list[np.ndarray]:
            texts = ([text.decode(errors="ignore") for text in column] for column in columns)
            inputs = NormalizingTokenizer(self.tokenizer)(*texts, max_length=self.sequence_length)
            return [inputs[name] for name in INPUT_NAMES]

        arrays = tf.numpy_function(tokenize, batches, [tf.int32] * len(INPUT_NAMES))
        return dict(zip(INPUT_NAMES, arrays, strict=True))

    def get_config(self) -> dict[str, Any]:
        vocabulary = self.tokenizer.vocabulary
        stored: dict[str, Any] = {"do_lower_case": self.tokenizer.do_lower_case}
        if isinstance(vocabulary, HuggingFaceVocabulary):
            stored["definition"] = vocabulary.definition
        else:
            stored |= {"tokens": vocabulary.tokens, "rules": vocabulary.rules.to_dict()}
        return {"name": self.name, "sequence_length": self.sequence_length, "tokenizer": stored}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        stored = config["tokenizer"]
        vocabulary: Vocabulary
        if "definition" in stored:
            vocabulary = HuggingFaceVocabulary(stored["definition"], "the preprocessor's tokenizer")
        else:
            rules = NormalizerConfig.from_dict(stored["rules"])
            vocabulary = Vocabulary(stored["tokens"], rules=rules)
        tokenizer = tokenizer_of(vocabulary, stored["do_lower_case"])
        return cls(tokenizer, config["sequence_length"], name=config["name"])


def _columns(texts: Any) -> list[Tensor]:
    """Returns the texts, or the first and the second texts of pairs."""
    is_list_of_tensors = isinstance(texts, list) and any(map(tf.is_tensor, texts))
    parts = texts if isinstance(texts, tuple) or is_list_of_tensors else [texts]
    try:
        tensors = [tf.convert_to_tensor(part, tf.string) for part in parts]
    except (TypeError, ValueError) as error:
        raise wrong_argument("texts", "strings or pairs of strings", texts) from error
    columns: list[Tensor] = []
    for tensor in tensors:
        columns += tf.unstack(tensor, axis=1) if tensor.shape.rank == 2 else [tensor]
    if len(columns) not in (1, 2) or any(column.shape.rank not in (0, 1) for column in columns):
        raise wrong_argument("texts", "strings, or a tuple of first and second texts", texts)
    return columns
