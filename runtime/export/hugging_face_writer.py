"""Writing a model as a folder that transformers loads."""

import os
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from safetensors import numpy as safetensors_numpy

from core.errors import InputError
from core.files import write_json, write_lines
from runtime.stored import hugging_face
from runtime.stored.model_card import HEAD_SCOPES, VOCAB_FILE, ModelCard
from runtime.stored.model_spec import Blueprint

# Applied in order, before slashes become dots.
_RENAMES = (
    (r"/layer_(\d+)/", r"/layer/\1/"),
    (r"_embeddings$", "_embeddings/weight"),
    (r"^cls/squad/", "qa_outputs/"),
    (r"^(cls/tagging/|cls/multiple_choice/|(?=output_))", "classifier/"),
    (r"/(kernel|gamma|output_weights)$", "/weight"),
    (r"/(beta|output_bias)$", "/bias"),
)


def write_folder(
    folder: str,
    weights: Mapping[str, np.ndarray],
    blueprint: Blueprint,
    card: ModelCard,
    max_seq_length: int,
) -> None:
    """`weights` has the original's names."""
    config = _config(blueprint, card, weights)
    tensors = {}
    for name, array in _in_target_units(weights, card).items():
        tensor = np.ascontiguousarray(array.T if name.endswith("/kernel") else array)
        tensors[_their_name(name).removeprefix("" if card.head else "bert.")] = tensor
    path = os.path.join(folder, hugging_face.WEIGHTS_FILE)
    safetensors_numpy.save_file(tensors, path, metadata={"format": "pt"})
    write_json(os.path.join(folder, hugging_face.CONFIG_FILE), config)
    os.chmod(path, os.stat(os.path.join(folder, hugging_face.CONFIG_FILE)).st_mode)

    tokenizer = blueprint.tokenizer()
    write_lines(os.path.join(folder, VOCAB_FILE), tokenizer.inv_vocab[: len(tokenizer.vocabulary)])
    tokenizer_config = {
        "tokenizer_class": "BertTokenizer",
        "do_lower_case": tokenizer.do_lower_case,
        "model_max_length": max_seq_length,
    }
    write_json(os.path.join(folder, hugging_face.TOKENIZER_CONFIG_FILE), tokenizer_config)


def _their_name(name: str) -> str:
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


def _config(
    blueprint: Blueprint, card: ModelCard, weights: Mapping[str, np.ndarray]
) -> dict[str, Any]:
    ours = blueprint.config
    architectures: dict[str | None, str] = {
        head: name for name, head in hugging_face.HEADS_BY_ARCHITECTURE.items()
    }
    has_next_sentence = "cls/seq_relationship/output_bias" in weights
    architectures["pretraining"] = "BertForPreTraining" if has_next_sentence else "BertForMaskedLM"
    is_tanh_gelu = (ours.activation, ours.gelu_form) == ("gelu", "tanh")
    if "[PAD]" not in blueprint.tokenizer().vocab:
        raise InputError("the vocabulary has no [PAD], which transformers needs.")
    config = {name: getattr(ours, name) for name in hugging_face.SHARED_SETTINGS} | {
        "model_type": "bert",
        "architectures": [architectures.get(card.head, "BertModel")],
        "hidden_act": "gelu_pytorch_tanh" if is_tanh_gelu else ours.activation,
        "pad_token_id": blueprint.tokenizer().vocab["[PAD]"],
    }
    if card.head in ("classification", "tagging"):
        size = len(weights[f"{HEAD_SCOPES[card.head]}output_bias"])
        labels = card.labels or [f"LABEL_{index}" for index in range(size)]
        config["id2label"] = dict(enumerate(labels))
        config["label2id"] = {label: index for index, label in enumerate(labels)}
    if card.head_settings.get("multi_label"):
        config["problem_type"] = hugging_face.MULTI_LABEL_PROBLEM
    elif card.head == "classification" and not card.labels:
        config["problem_type"] = "regression"
    return config
