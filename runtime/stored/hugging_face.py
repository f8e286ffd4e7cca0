"""Hugging Face BERT folders and hub names, presented under the original's names."""

import os
import re
from collections.abc import Mapping
from typing import Any

import ml_dtypes  # noqa: F401  It teaches NumPy bfloat16, which some weights are stored in.
import numpy as np
import safetensors

from core.errors import InputError, log
from core.files import fingerprint, gfile
from core.text import read_json
from runtime.stored.model_card import HEAD_SCOPES, VOCAB_FILE, ModelCard

CONFIG_FILE = "config.json"
MULTI_LABEL_PROBLEM = "multi_label_classification"

WEIGHTS_FILE = "model.safetensors"
_SHARD_INDEX_FILE = "model.safetensors.index.json"
TOKENIZER_CONFIG_FILE = "tokenizer_config.json"
_TOKENIZER_FILE = "tokenizer.json"

_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")

HEADS_BY_ARCHITECTURE = {
    "BertForSequenceClassification": "classification",
    "BertForQuestionAnswering": "question_answering",
    "BertForTokenClassification": "tagging",
    "BertForMultipleChoice": "multiple_choice",
}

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
    (r"^qa_outputs/", "cls/squad/"),
    (r"^(cls/seq_relationship|cls/squad|classifier)/weight$", r"\1/output_weights"),
    (r"^(cls/seq_relationship|cls/squad|classifier)/bias$", r"\1/output_bias"),
    (r"/weight$", "/kernel"),
)


def is_hub_name(name: str) -> bool:
    """Whether `name` could be a model on the hub, rather than a mistyped path."""
    looks_like_a_path = ".ckpt" in name or ("/" in name and gfile.isdir(name.split("/")[0]))
    return bool(_HUB_NAME.fullmatch(name)) and not looks_like_a_path


def download(name: str) -> str:
    """The folder of a hub model, fetched if it is not in the cache."""
    import huggingface_hub

    try:
        # The config comes alone first, so that a wrong model costs no large download.
        read_settings(os.path.dirname(huggingface_hub.hf_hub_download(name, CONFIG_FILE)), name)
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


def read_settings(folder: str, name: str) -> dict[str, Any]:
    """The model's config.json as the contents of a bert_config.json."""
    theirs = read_json(os.path.join(folder, CONFIG_FILE))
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


def read_card(folder: str) -> ModelCard:
    theirs = read_json(os.path.join(folder, CONFIG_FILE))
    architecture = (theirs.get("architectures") or [""])[0]
    try:
        names = {int(index): str(label) for index, label in (theirs.get("id2label") or {}).items()}
    except (AttributeError, ValueError) as error:
        raise InputError(f"{folder}: id2label must map numbers to names.") from error
    labels = tuple(names[index] for index in sorted(names))
    is_named = any(not re.fullmatch(r"LABEL_\d+", label) for label in labels)
    tokenizer_config = os.path.join(folder, TOKENIZER_CONFIG_FILE)
    tokenizer = read_json(tokenizer_config) if gfile.exists(tokenizer_config) else {}
    _warn_of_other_rules(tokenizer, tokenizer_config)
    is_multi_label = theirs.get("problem_type") == MULTI_LABEL_PROBLEM
    return ModelCard(
        do_lower_case=tokenizer.get("do_lower_case"),
        head=HEADS_BY_ARCHITECTURE.get(architecture),
        labels=labels if is_named and len(labels) > 1 else None,
        head_settings={"multi_label": True} if is_multi_label else {},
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
    if not gfile.exists(path):
        return None
    tokenizer = read_json(path)
    model = tokenizer.get("model") or {}
    if model.get("type", "WordPiece") != "WordPiece" or not isinstance(model.get("vocab"), dict):
        raise InputError(f"{path} is not a WordPiece tokenizer, the only kind that BERT uses.")
    tokens = {index: token for token, index in model["vocab"].items()}
    return [tokens.get(index, "") for index in range(max(tokens, default=-1) + 1)]


class SafetensorsWeights:
    def __init__(self, folder: str, name: str, head: str | None) -> None:
        self._places: dict[str, tuple[str, str]] = {}
        shapes = {}
        for path in _weight_files(folder, name):
            try:
                with safetensors.safe_open(path, "numpy") as file:
                    for theirs in file.keys():  # noqa: SIM118  It is not a dict.
                        ours = _original_name(theirs, head)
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
    if gfile.exists(single := os.path.join(folder, WEIGHTS_FILE)):
        return [single]
    if gfile.exists(index := os.path.join(folder, _SHARD_INDEX_FILE)):
        shards = set(read_json(index).get("weight_map", {}).values())
        return [os.path.join(folder, shard) for shard in sorted(shards)]
    raise InputError(
        f"{name} has no {WEIGHTS_FILE}. bertkit does not open pytorch_model.bin, since a pickle "
        "can run code.\nConvert it where transformers is installed, keeping its vocabulary: "
        "load it with from_pretrained, then call save_pretrained on the model and the tokenizer."
    )


def _original_name(theirs: str, head: str | None) -> str:
    name = theirs.replace(".", "/")
    for pattern, replacement in _RENAMES:
        name = re.sub(pattern, replacement, name)
    return re.sub(r"^classifier/", HEAD_SCOPES[head or "classification"], name)
