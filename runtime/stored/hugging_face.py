"""Hugging Face BERT folders and hub names, presented under the original's names."""

import dataclasses
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

import ml_dtypes  # noqa: F401  It teaches NumPy bfloat16, which some weights are stored in.
import numpy as np
import safetensors

from core import filesystem
from core.errors import InputError, log
from core.files import fingerprint
from core.json_text import read_json
from runtime.head import Head
from runtime.stored.model_card import VOCAB_FILE, ModelCard

CONFIG_FILE = "config.json"
MULTI_LABEL_PROBLEM = "multi_label_classification"

WEIGHTS_FILE = "model.safetensors"
_SHARD_INDEX_FILE = "model.safetensors.index.json"
TOKENIZER_CONFIG_FILE = "tokenizer_config.json"
_TOKENIZER_FILE = "tokenizer.json"

_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")

# Each of their activations as our hidden_act and gelu_form.
_ACTIVATIONS = {
    "gelu": ("gelu", "erf"),
    "gelu_python": ("gelu", "erf"),
    "gelu_new": ("gelu", "tanh"),
    "gelu_fast": ("gelu", "tanh"),
    "gelu_pytorch_tanh": ("gelu", "tanh"),
}

SHARED_SETTINGS = {
    "vocab_size": 30522,
    "hidden_size": 768,
    "num_hidden_layers": 12,
    "num_attention_heads": 12,
    "intermediate_size": 3072,
    "hidden_dropout_prob": 0.1,
    "attention_probs_dropout_prob": 0.1,
    "max_position_embeddings": 512,
    "type_vocab_size": 2,
    "initializer_range": 0.02,
    "layer_norm_eps": 1e-12,
}

# Applied in order to a name whose dots have become slashes.
_RENAMES = (
    (r"^(embeddings|encoder|pooler)/", r"bert/\1/"),
    (r"/layer/(\d+)/", r"/layer_\1/"),
    (r"_embeddings/weight$", "_embeddings"),
    (r"LayerNorm/weight$", "LayerNorm/gamma"),
    (r"LayerNorm/bias$", "LayerNorm/beta"),
    (r"^cls/predictions/(decoder/)?bias$", "cls/predictions/output_bias"),
    (r"/weight$", "/kernel"),
)
_OUTPUT_WEIGHTS = {"weight": "output_weights", "bias": "output_bias"}


def is_hub_name(name: str) -> bool:
    """Whether `name` could be a model on the hub, rather than a mistyped path."""
    looks_like_a_path = ".ckpt" in name or ("/" in name and filesystem.isdir(name.split("/")[0]))
    return bool(_HUB_NAME.fullmatch(name)) and not looks_like_a_path


def download(name: str) -> str:
    """The folder of a hub model, fetched if it is not in the cache."""
    import huggingface_hub

    try:
        # The config comes alone first, so that a wrong model costs no large download.
        _settings_of(read_json(huggingface_hub.hf_hub_download(name, CONFIG_FILE)), name)
        wanted = [CONFIG_FILE, VOCAB_FILE, TOKENIZER_CONFIG_FILE, _TOKENIZER_FILE]
        wanted += [WEIGHTS_FILE, _SHARD_INDEX_FILE, "model-*-of-*.safetensors"]
        return huggingface_hub.snapshot_download(name, allow_patterns=wanted)
    except InputError:
        raise
    except Exception as error:  # The hub's client and its HTTP library share no base class.
        cause = str(error).strip().split("\n")[0]
        raise InputError(
            f"{name} is neither a checkpoint or folder here, nor a model that the Hugging Face "
            f"hub would serve ({cause})"
        ) from error


def read_folder(
    folder: str, name: str, heads: Sequence[Head]
) -> tuple["SafetensorsWeights", ModelCard, dict[str, Any]]:
    """The weights, and what our own folders have in bertkit.json and bert_config.json."""
    theirs = read_json(os.path.join(folder, CONFIG_FILE))
    settings = _settings_of(theirs, name)
    architecture = (theirs.get("architectures") or [""])[0]
    named = [head for head in heads if head.their_layer and head.architecture == architecture]
    scopes = {"cls/seq_relationship": "cls/seq_relationship/"}
    for head in [*named, *heads]:  # Several heads call their layer "classifier" there.
        if head.their_layer:
            scopes.setdefault(head.their_layer, head.scope)
    card = _card_of(theirs, folder, named[0].name if named else None)
    weights = SafetensorsWeights(folder, name, scopes)
    if theirs.get("problem_type") == MULTI_LABEL_PROBLEM and "output_bias" in weights.shapes:
        card = dataclasses.replace(card, head_settings={"multi_label": True})
    return weights, card, settings


def _settings_of(theirs: Mapping[str, Any], name: str) -> dict[str, Any]:
    model_type = theirs.get("model_type", "bert")
    if model_type != "bert":
        raise InputError(
            f"{name} is a {model_type} model, and bertkit runs BERT alone. "
            "Choose one whose model_type is bert, such as google-bert/bert-base-uncased."
        )
    if theirs.get("position_embedding_type", "absolute") != "absolute" or theirs.get("is_decoder"):
        raise InputError(
            f"{name} has relative positions or is a decoder, which the paper's BERT is not. "
            "Choose a plain BERT, such as google-bert/bert-base-uncased."
        )
    their_activation = theirs.get("hidden_act", "gelu")
    hidden_act, gelu_form = _ACTIVATIONS.get(their_activation, (their_activation, "erf"))
    settings = {key: theirs.get(key, default) for key, default in SHARED_SETTINGS.items()}
    return settings | {"hidden_act": hidden_act, "gelu_form": gelu_form}


def _card_of(theirs: Mapping[str, Any], folder: str, head: str | None) -> ModelCard:
    try:
        names = {int(index): str(label) for index, label in (theirs.get("id2label") or {}).items()}
    except (AttributeError, ValueError) as error:
        raise InputError(f"{folder}: id2label must map numbers to names.") from error
    labels = tuple(names[index] for index in sorted(names))
    is_named = any(not re.fullmatch(r"LABEL_\d+", label) for label in labels)
    tokenizer_config = os.path.join(folder, TOKENIZER_CONFIG_FILE)
    tokenizer = read_json(tokenizer_config) if filesystem.exists(tokenizer_config) else {}
    _warn_of_other_rules(tokenizer, tokenizer_config)
    return ModelCard(
        do_lower_case=tokenizer.get("do_lower_case"),
        head=head,
        labels=labels if is_named and len(labels) > 1 else None,
    )


def _warn_of_other_rules(tokenizer: Mapping[str, Any], path: str) -> None:
    usual = {
        "strip_accents": (None, tokenizer.get("do_lower_case", True)),
        "tokenize_chinese_chars": (None, True),
        "do_basic_tokenize": (None, True),
        "tokenizer_class": (None, "BertTokenizer", "BertTokenizerFast"),
    }
    for name, values in usual.items():
        if tokenizer.get(name) not in values:
            log.warning(
                "%s sets %s to %s. bertkit tokenizes as the original does, so some ids may differ.",
                *(path, name, tokenizer[name]),
            )


def read_tokens(folder: str) -> list[str] | None:
    """The vocabulary in tokenizer.json. Since version 5, transformers saves no vocab.txt."""
    path = os.path.join(folder, _TOKENIZER_FILE)
    if not filesystem.exists(path):
        return None
    tokenizer = read_json(path)
    model = tokenizer.get("model") or {}
    if model.get("type", "WordPiece") != "WordPiece" or not isinstance(model.get("vocab"), dict):
        raise InputError(f"{path} is not a WordPiece tokenizer, the only kind that BERT uses.")
    tokens = {index: token for token, index in model["vocab"].items()}
    return [tokens.get(index, "") for index in range(max(tokens, default=-1) + 1)]


class SafetensorsWeights:
    def __init__(self, folder: str, name: str, scopes: Mapping[str, str]) -> None:
        self._places: dict[str, tuple[str, str]] = {}
        shapes = {}
        for path in _weight_files(folder, name):
            try:
                with safetensors.safe_open(path, "numpy") as file:
                    for theirs in file.keys():  # noqa: SIM118  It is not a dict.
                        ours = _original_name(theirs, scopes)
                        shape = tuple(file.get_slice(theirs).get_shape())
                        shapes[ours] = shape[::-1] if ours.endswith("/kernel") else shape
                        self._places[ours] = (path, theirs)
            except (safetensors.SafetensorError, OSError) as error:
                raise InputError(f"{path} cannot be read as safetensors: {error}") from error
        self.shapes: Mapping[str, tuple[int, ...]] = shapes

    def read(self, name: str) -> np.ndarray:
        path, theirs = self._places[name]
        # Opened anew each time, or every page read would stay mapped and count as memory in use.
        with safetensors.safe_open(path, "numpy") as file:
            tensor = file.get_tensor(theirs).astype(np.float32, copy=False)
        return tensor.T if name.endswith("/kernel") else tensor

    def fingerprint(self) -> str:
        # Any training moves the biases, and they are quick to read.
        vectors = sorted(name for name, shape in self.shapes.items() if len(shape) == 1)
        return fingerprint(self.read(name).tobytes() for name in vectors)


def _weight_files(folder: str, name: str) -> list[str]:
    if filesystem.exists(single := os.path.join(folder, WEIGHTS_FILE)):
        return [single]
    if filesystem.exists(index := os.path.join(folder, _SHARD_INDEX_FILE)):
        shards = set(read_json(index).get("weight_map", {}).values())
        return [os.path.join(folder, shard) for shard in sorted(shards)]
    raise InputError(
        f"{name} has no {WEIGHTS_FILE}. bertkit does not open pytorch_model.bin, since a pickle "
        "can run code.\nConvert it where transformers is installed, keeping its vocabulary: "
        "load it with from_pretrained, then call save_pretrained on the model and the tokenizer."
    )


def _original_name(theirs: str, scopes: Mapping[str, str]) -> str:
    """`scopes` has ours for each of their output layers."""
    name = theirs.replace(".", "/")
    layer, _, kind = name.rpartition("/")
    if layer in scopes and kind in _OUTPUT_WEIGHTS:
        return scopes[layer] + _OUTPUT_WEIGHTS[kind]
    for pattern, replacement in _RENAMES:
        name = re.sub(pattern, replacement, name)
    return name
