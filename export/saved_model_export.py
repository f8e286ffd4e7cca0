"""SavedModels for TensorFlow Serving, on token ids or on raw text."""

import os
from typing import Any

import numpy as np
import tensorflow as tf

from core import filesystem
from core.errors import InputError
from core.files import make_folder, write_json
from data.batches.examples import TextEncoder
from data.tokenization.hf_tokenizer import HuggingFaceTokenizer
from export.padded_model import (
    INPUT_SPECS,
    ExportCheck,
    padded_outputs,
    settings_of,
)
from inference.tensorflow_backend import TensorFlowBackend
from model_io.exported import INPUT_NAMES
from model_io.trained_model import TrainedModel
from modeling.types import Tensor

_TEXT, _TEXT_PAIR = (tf.TensorSpec([None], tf.string, name) for name in ("text", "text_pair"))
_ANY_NUMBERS = tf.TensorSpec([None], tf.int32, "row")
_SAMPLE_TEXTS = ("Straße… naïve co\xadop, ﬁne² 中文!", "", "A long text goes on. " * 130, "It is.")


def export(backend: TensorFlowBackend, folder: str, check: ExportCheck, takes_text: bool) -> float:
    """Writes the SavedModel, loads it, and returns its largest difference from the model."""
    model = backend.model
    module = tf.Module()
    module.weights = [weight.value for weight in backend.variables()]

    def from_ids(input_ids: Tensor, input_mask: Tensor, segment_ids: Tensor) -> dict[str, Tensor]:
        return _with_labels(model, padded_outputs(backend, input_ids, input_mask, segment_ids))

    module.from_ids = tf.function(from_ids, INPUT_SPECS, autograph=False)
    signatures = {"serving_default": module.from_ids, "ids": module.from_ids}
    if model.metadata.labels:
        signatures |= _label_signatures(model.metadata.labels)
    if takes_text:
        signatures |= _text_signatures(backend, module)
    with filesystem.tensorflow_files():
        tf.saved_model.save(module, folder, signatures)
    make_folder(extras := os.path.join(folder, "assets.extra"))
    model.spec.write(extras)
    write_json(os.path.join(extras, "export.json"), settings_of(model))

    loaded = tf.saved_model.load(folder)
    if takes_text:
        _check_tokenizer(model, loaded.signatures)
    serve = loaded.signatures["ids"]
    return check.require_same([check.rows_of(serve(**batch), batch) for batch in check.batches])


def _label_signatures(labels: tuple[str, ...]) -> dict[str, Any]:
    """Lists the labels, also with an input, since TensorFlow Serving's REST API needs one."""

    def for_each_row(row: Tensor) -> dict[str, Tensor]:
        return {"labels": tf.repeat(tf.constant([labels]), tf.size(row), axis=0)}

    return {
        "labels": tf.function(lambda: {"labels": tf.constant(labels)}, [], autograph=False),
        "list_labels": tf.function(for_each_row, [_ANY_NUMBERS], autograph=False),
    }


def _with_labels(model: TrainedModel, outputs: dict[str, Tensor]) -> dict[str, Tensor]:
    if not model.metadata.labels or "logits" not in outputs:
        return outputs
    labels = tf.gather(model.metadata.labels, tf.argmax(outputs["logits"], -1))
    if "abstained" in outputs:
        labels = tf.where(outputs["abstained"], "", labels)
    return outputs | {"label": labels}


def _text_signatures(backend: TensorFlowBackend, module: Any) -> dict[str, Any]:
    from export.graph_tokenizer import GraphTokenizer  # It loads tensorflow-text.

    model = backend.model
    if isinstance(model.spec.tokenizer, HuggingFaceTokenizer):
        raise InputError(
            f"saved_model_text holds a WordPiece tokenizer, and {model.stored.name} has another "
            "kind. Choose --format=saved_model, and tokenize with its tokenizer.json."
        )
    long_text = model.settings.get("long_text", "head")
    module.tokenizer = GraphTokenizer(
        model.spec.tokenizer, model.sentence_length, keeps_tail=long_text == "head_tail"
    )

    def from_pair(text: Tensor, text_pair: Tensor | None) -> dict[str, Tensor]:
        inputs = module.tokenizer.inputs(text, text_pair)
        return {**module.from_ids(*map(inputs.get, INPUT_NAMES)), **inputs}

    def tokenize(text: Tensor) -> dict[str, Tensor]:
        ids = module.tokenizer.encode(text)
        return {"token_ids": ids.to_tensor(), "length": ids.row_lengths()}

    signatures = {
        "text": tf.function(lambda text: from_pair(text, None), [_TEXT], autograph=False),
        "tokenize": tf.function(tokenize, [_TEXT], autograph=False),
    }
    if model.spec.config.reads_pairs:
        signatures["pair"] = tf.function(from_pair, [_TEXT, _TEXT_PAIR], autograph=False)
    default = "pair" if model.reads_pairs else "text"
    return signatures | {"serving_default": signatures[default]}


def _check_tokenizer(model: TrainedModel, signatures: Any) -> None:
    long_text = "head_tail" if model.settings.get("long_text") == "head_tail" else "head"
    encode = TextEncoder(model.spec.tokenizer, model.sentence_length, long_text)
    cases = {"text": [_SAMPLE_TEXTS], "pair": [_SAMPLE_TEXTS, _SAMPLE_TEXTS[::-1]]}
    for name in cases.keys() & signatures.keys():
        columns = cases[name]
        keywords = dict(zip(("text", "text_pair"), map(tf.constant, columns), strict=False))
        outputs = signatures[name](**keywords)
        for row, texts in enumerate(zip(*columns, strict=True)):
            [example] = encode(texts)
            ids, mask, segments = (outputs[key][row].numpy() for key in INPUT_NAMES)
            found = ids[mask > 0], segments[mask > 0]
            if not all(map(np.array_equal, found, (example.token_ids, example.segment_ids))):
                raise InputError(
                    f"the export tokenizes {texts!r:.60} differently, so it was not kept."
                )
