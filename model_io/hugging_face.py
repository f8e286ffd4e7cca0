"""Hugging Face folders and hub names, presented under the original's names."""

import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

import ml_dtypes  # noqa: F401  It teaches NumPy bfloat16, which some weights are stored in.
import numpy as np
import safetensors

from core import filesystem
from core.errors import InputError, listing
from core.files import fingerprint
from core.json_text import read_json
from data.tokenization.vocabulary import Vocabulary
from model_io import hugging_face_tokenizer, sentence_transformers
from model_io.checkpoints import WORD_EMBEDDINGS
from model_io.families import FAMILIES, Family
from model_io.metadata import ModelMetadata
from model_io.task_spec import TaskSpec

CONFIG_FILE = "config.json"
# A folder of theirs has one of these.
MARKS = (CONFIG_FILE, sentence_transformers.MODULES_FILE)
MULTI_LABEL_PROBLEM = "multi_label_classification"

WEIGHTS_FILE = "model.safetensors"
_SHARD_INDEX_FILE = "model.safetensors.index.json"
POSITIONS = "bert/embeddings/position_embeddings"
SEGMENTS = "bert/embeddings/token_type_embeddings"

_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?(@\w[\w./-]*)?")

# Each of their activations as our hidden_act and gelu_form.
_ACTIVATIONS = {
    "gelu": ("gelu", "erf"),
    "gelu_python": ("gelu", "erf"),
    "gelu_new": ("gelu", "tanh"),
    "gelu_fast": ("gelu", "tanh"),
    "gelu_pytorch_tanh": ("gelu", "tanh"),
}

SHARED_SETTINGS = {
    "hidden_act": "gelu",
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
    model, _, _ = name.partition("@")
    looks_like_a_path = ".ckpt" in name or ("/" in model and filesystem.isdir(model.split("/")[0]))
    return bool(_HUB_NAME.fullmatch(name)) and not looks_like_a_path


def download(name: str) -> str:
    """The folder of a hub model, fetched if it is not in the cache. `@` names a revision."""
    import huggingface_hub

    model, _, pinned = name.partition("@")
    try:
        # The config comes alone first, so that a wrong model costs no large download.
        config_file = huggingface_hub.hf_hub_download(model, CONFIG_FILE, revision=pinned or None)
        _settings_of(read_json(config_file), name)
        wanted = [CONFIG_FILE, *hugging_face_tokenizer.FILES, *sentence_transformers.FILES]
        wanted += [WEIGHTS_FILE, _SHARD_INDEX_FILE, "model-*-of-*.safetensors"]
        # The cache names its folder after the commit. A branch may have moved on since.
        commit = os.path.basename(os.path.dirname(config_file))
        return huggingface_hub.snapshot_download(model, revision=commit, allow_patterns=wanted)
    except InputError:
        raise
    except Exception as error:  # The hub's client and its HTTP library share no base class.
        cause = str(error).strip().split("\n")[0]
        raise InputError(
            f"{name} is neither a checkpoint or folder here, nor a model that the Hugging Face "
            f"hub would serve ({cause})"
        ) from error


def read_folder(
    folder: str, name: str, heads: Sequence[TaskSpec]
) -> tuple["SafetensorsWeights", ModelMetadata, dict[str, Any], Vocabulary | None]:
    """The weights, and what our own folders have in their other three files."""
    sentence_files = sentence_transformers.SentenceFiles(folder)
    folder = sentence_files.encoder_folder
    theirs = read_json(os.path.join(folder, CONFIG_FILE))
    settings = _settings_of(theirs, name)
    family = FAMILIES[theirs.get("model_type", "bert")]
    architecture = (theirs.get("architectures") or [""])[0]
    named = [
        head
        for head in heads
        if head.their_layer and family.class_name(head.architecture or "") == architecture
    ]
    scopes = {"cls/seq_relationship": "cls/seq_relationship/"}
    for head in [*named, *heads]:  # Several heads call their layer "classifier" there.
        if head.their_layer:
            scopes.setdefault(head.their_layer, head.scope)
    weights = SafetensorsWeights(folder, name, family, scopes, _unused_positions(theirs, family))
    if (sentence := sentence_files.settings()) and not sentence.unsupported:
        weights.add_dense_layers(sentence_files.dense_folders())
    num_words, num_positions = (
        weights.shapes.get(table, [0])[0] for table in (WORD_EMBEDDINGS, POSITIONS)
    )
    # Where none is stored, sentence-transformers takes the sigmoid.
    has_one_output = weights.shapes.get("output_bias") == (1,)
    activation = sentence_files.rank_activation(theirs)
    rank_activation = (activation or "sigmoid") if has_one_output else None
    # These were never run by the original's tokenizer.
    is_of_later_make = "family" in settings or sentence_files.are_present(theirs)
    head_settings = _head_settings(theirs, weights)
    try:
        tokenizer = hugging_face_tokenizer.TokenizerFiles(folder, name)
        length = tokenizer.max_length(num_positions)
        metadata = ModelMetadata(
            do_lower_case=tokenizer.do_lower_case,
            head=named[0].name if named else None,
            labels=_labels(theirs, folder, fewest=1 if head_settings else 2),
            input_settings={"max_seq_length": length} if length else {},
            head_settings=head_settings,
            tokenizer_rules=tokenizer.rules(num_words, is_of_later_make),
            sentence=sentence,
            rank_activation=rank_activation,
            thresholds=_thresholds(theirs) if head_settings.get("multi_label") else None,
        )
        return weights, metadata, settings, tokenizer.vocabulary
    except InputError:
        raise
    except (AttributeError, KeyError, OverflowError, TypeError, ValueError) as error:
        raise InputError(
            f"the tokenizer's files in {folder} are not as transformers writes them ({error!r}). "
            "Save them again with save_pretrained."
        ) from error


def _thresholds(theirs: Mapping[str, Any]) -> tuple[float, ...] | None:
    """As our own exports store them. transformers has no place for any."""
    stored = theirs.get("thresholds")
    is_ours = isinstance(stored, list) and all(type(each) is float for each in stored)
    return tuple(stored or ()) if is_ours else None


def _settings_of(theirs: Mapping[str, Any], name: str) -> dict[str, Any]:
    model_type = theirs.get("model_type", "bert")
    if not isinstance(model_type, str) or model_type not in FAMILIES:
        raise InputError(
            f"{name} is a {model_type} model, and bertkit runs only these: {listing(FAMILIES)}. "
            "Choose one whose model_type is among them, such as google-bert/bert-base-uncased."
        )
    if theirs.get("position_embedding_type", "absolute") != "absolute" or theirs.get("is_decoder"):
        raise InputError(
            f"{name} has relative positions or is a decoder, which the paper's BERT is not. "
            "Choose a plain BERT, such as google-bert/bert-base-uncased."
        )
    family = FAMILIES[model_type]
    settings = {
        ours: theirs.get(family.settings.get(ours, ours) or "", default)
        for ours, default in {**SHARED_SETTINGS, **family.defaults}.items()
    }
    if family.skips_positions:
        settings["max_position_embeddings"] -= _unused_positions(theirs, family)
    hidden_act, gelu_form = _ACTIVATIONS.get(
        settings["hidden_act"], (settings["hidden_act"], "erf")
    )
    settings |= {"hidden_act": hidden_act, "gelu_form": gelu_form}
    return settings if model_type == "bert" else settings | {"family": model_type}


def _unused_positions(theirs: Mapping[str, Any], family: Family) -> int:
    """They are left behind, so that every model's positions count from 0."""
    padding = theirs.get("pad_token_id")
    return family.skips_positions * ((padding if isinstance(padding, int) else 1) + 1)


def _head_settings(theirs: Mapping[str, Any], weights: "SafetensorsWeights") -> dict[str, Any]:
    """By default one output is a regression, and several are classes."""
    [num_outputs] = weights.shapes.get("output_bias", [0])
    if theirs.get("problem_type") == MULTI_LABEL_PROBLEM and num_outputs:
        return {"multi_label": True}
    if theirs.get("problem_type") == "regression" and num_outputs > 1:
        return {"several_values": True}
    return {}


def _labels(theirs: Mapping[str, Any], folder: str, fewest: int) -> tuple[str, ...] | None:
    try:
        names = {int(index): str(label) for index, label in (theirs.get("id2label") or {}).items()}
    except (AttributeError, ValueError) as error:
        raise InputError(f"{folder}: id2label must map numbers to names.") from error
    labels = tuple(names[index] for index in sorted(names))
    is_named = any(not re.fullmatch(r"LABEL_\d+", label) for label in labels)
    return labels if is_named and len(labels) >= fewest else None


class SafetensorsWeights:
    def __init__(
        self, folder: str, name: str, family: Family, scopes: Mapping[str, str], skipped: int
    ) -> None:
        """The first `skipped` positions are left out."""
        self._places: dict[str, tuple[str, str]] = {}
        self._skipped = skipped
        self.shapes: dict[str, tuple[int, ...]] = {}
        found: dict[str, tuple[str, tuple[int, ...]]] = {}
        for path in _weight_files(folder, name):
            found |= {theirs: (path, shape) for theirs, shape in _shapes_in(path).items()}
        for theirs, berts in family.as_berts(found).items():
            self._add(_original_name(berts, scopes), theirs, *found[theirs])
        if "type_vocab_size" in family.settings and WORD_EMBEDDINGS in self.shapes:
            self.shapes[SEGMENTS] = (1, self.shapes[WORD_EMBEDDINGS][-1])

    def add_dense_layers(self, folders: Sequence[str]) -> None:
        for number, folder in enumerate(folders):
            path = os.path.join(folder, WEIGHTS_FILE)
            for theirs, shape in _shapes_in(path).items():
                kind = "bias" if theirs.endswith("bias") else "kernel"
                self._add(f"sentence/dense_{number}/{kind}", theirs, path, shape)

    def read(self, name: str) -> np.ndarray:
        if name == SEGMENTS and name not in self._places:
            return np.zeros(self.shapes[name], np.float32)
        path, theirs = self._places[name]
        # Opened anew each time, or every page read would stay mapped and count as memory in use.
        with safetensors.safe_open(path, "numpy") as file:
            tensor = file.get_tensor(theirs).astype(np.float32, copy=False)
        if name == POSITIONS:
            return tensor[self._skipped :]
        return tensor.T if name.endswith("/kernel") else tensor

    def _add(self, ours: str, theirs: str, path: str, shape: tuple[int, ...]) -> None:
        if ours == POSITIONS:
            shape = (shape[0] - self._skipped, *shape[1:])
        self.shapes[ours] = shape[::-1] if ours.endswith("/kernel") else shape
        self._places[ours] = (path, theirs)

    def fingerprint(self) -> str:
        # Any training moves the biases, and they are quick to read.
        vectors = sorted(name for name, shape in self.shapes.items() if len(shape) == 1)
        return fingerprint(self.read(name).tobytes() for name in vectors)


def _shapes_in(path: str) -> dict[str, tuple[int, ...]]:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            names = file.keys()
            return {name: tuple(file.get_slice(name).get_shape()) for name in names}
    except (safetensors.SafetensorError, OSError) as error:
        raise InputError(f"{path} cannot be read as safetensors: {error}") from error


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
