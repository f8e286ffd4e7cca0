"""Writing a model as a folder that transformers loads."""

import os
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import safetensors
from safetensors import numpy as safetensors_numpy

from core.errors import InputError
from core.files import write_json, write_lines
from runtime.backends.tensorflow_backend import TensorFlowBackend
from runtime.export.padded_model import ExportCheck
from runtime.head import NO_HEAD, Head
from runtime.stored import hugging_face, hugging_face_tokenizer
from runtime.stored.model_card import VOCAB_FILE, ModelCard
from runtime.stored.stored_model import open_model
from runtime.trained_model import TrainedModel

# Applied in order, before slashes become dots.
_RENAMES = (
    (r"/layer_(\d+)/", r"/layer/\1/"),
    (r"_embeddings$", "_embeddings/weight"),
    (r"/(kernel|gamma|output_weights)$", "/weight"),
    (r"/(beta|output_bias)$", "/bias"),
)


def export(backend: TensorFlowBackend, folder: str, check: ExportCheck) -> float:
    """Returns the largest difference from the model."""
    model = backend.model
    has_more_layers = {"bilstm_layers", "feature_layers"} & model.card.head_settings.keys()
    if has_more_layers or model.spec.config.direction != "both" or not model.head.architecture:
        raise InputError(
            f"{model.stored.name} reads in one direction, or has a BiLSTM or another head that "
            "transformers' BERT lacks. Choose another --format."
        )
    _write_folder(backend, folder)
    reloaded = TrainedModel.of(open_model(folder, [model.head]), model.head)
    return check.require_same(check.packed_outputs(TensorFlowBackend(reloaded)))


def _write_folder(backend: TensorFlowBackend, folder: str) -> None:
    model = backend.model
    weights = {
        name: weight.numpy()
        for name, weight in backend.network.named_weights().items()
        if name in model.stored.weights.shapes
    }
    config = _config(model, weights)
    tensors = {}
    for name, array in _in_target_units(weights, model.card).items():
        tensor = array.T if name.endswith("/kernel") else array
        tensors[_their_name(name, model.head)] = np.ascontiguousarray(tensor)
    path = os.path.join(folder, hugging_face.WEIGHTS_FILE)
    try:
        safetensors_numpy.save_file(tensors, path, metadata={"format": "pt"})
    except safetensors.SafetensorError as error:  # As it reports a full disk.
        raise OSError(str(error)) from error
    write_json(os.path.join(folder, hugging_face.CONFIG_FILE), config)
    os.chmod(path, os.stat(os.path.join(folder, hugging_face.CONFIG_FILE)).st_mode)

    _write_tokenizer(model, folder)


def _write_tokenizer(model: TrainedModel, folder: str) -> None:
    tokenizer = model.spec.tokenizer
    rules = tokenizer.vocabulary.rules
    write_lines(os.path.join(folder, VOCAB_FILE), tokenizer.vocabulary.word_pieces())
    settings: dict[str, Any] = {
        "tokenizer_class": "BertTokenizer",
        "do_lower_case": tokenizer.do_lower_case,
        "model_max_length": model.max_seq_length,
        "strip_accents": rules.strip_accents,
        "tokenize_chinese_chars": rules.tokenize_chinese_chars,
    }
    if rules.added_tokens:
        fields = ("content", "normalized", "single_word")
        settings["added_tokens_decoder"] = {
            token.id: {name: getattr(token, name) for name in fields}
            for token in rules.added_tokens
        }
    write_json(os.path.join(folder, hugging_face_tokenizer.CONFIG_FILE), settings)


def _their_name(name: str, head: Head) -> str:
    if head is NO_HEAD:
        name = name.removeprefix("bert/")
    elif head.their_layer and name.startswith(f"{head.scope}output_"):
        name = f"{head.their_layer}/{name.removeprefix(head.scope)}"
    for pattern, replacement in _RENAMES:
        name = re.sub(pattern, replacement, name)
    return name.replace("/", ".")


def _in_target_units(weights: Mapping[str, np.ndarray], card: ModelCard) -> dict[str, np.ndarray]:
    """transformers has no place for a regression's mean and deviation but the head itself."""
    if "target_mean" not in card.head_settings:
        return dict(weights)
    mean, deviation = card.head_settings["target_mean"], card.head_settings["target_deviation"]
    return {
        **weights,
        "output_weights": weights["output_weights"] * deviation,
        "output_bias": weights["output_bias"] * deviation + mean,
    }


def _config(model: TrainedModel, weights: Mapping[str, np.ndarray]) -> dict[str, Any]:
    ours, card, head = model.spec.config, model.card, model.head
    has_next_sentence = "cls/seq_relationship/output_bias" in weights
    is_tanh_gelu = (ours.activation, ours.gelu_form) == ("gelu", "tanh")
    if "[PAD]" not in model.spec.tokenizer.vocab:
        raise InputError("the vocabulary has no [PAD], which transformers needs.")
    config = {name: getattr(ours, name) for name in hugging_face.SHARED_SETTINGS} | {
        "model_type": "bert",
        "architectures": ["BertForPreTraining" if has_next_sentence else head.architecture],
        "hidden_act": "gelu_pytorch_tanh" if is_tanh_gelu else ours.activation,
        "pad_token_id": model.spec.tokenizer.vocab["[PAD]"],
    }
    if head.has_labels:
        labels = card.labels or ["LABEL_0"]
        config["id2label"] = dict(enumerate(labels))
        config["label2id"] = {label: index for index, label in enumerate(labels)}
    if card.head_settings.get("multi_label"):
        config["problem_type"] = hugging_face.MULTI_LABEL_PROBLEM
    elif head.has_labels and (not card.labels or card.head_settings.get("several_values")):
        config["problem_type"] = "regression"
    return config
