"""What a sentence-transformers folder adds to a Hugging Face one, in its older and newer forms."""

import os
from collections.abc import Mapping
from typing import Any

from core import filesystem
from core.errors import InputError
from core.json_text import parse_json, read_json, read_optional_json
from core.text import TextFile
from modeling.sentence_settings import (
    DENSE_ACTIVATIONS,
    POOLING_MODES,
    SIMILARITIES,
    DenseLayer,
    SentenceSettings,
)

MODULES_FILE = "modules.json"
ENCODER_FILE = "sentence_bert_config.json"
MODEL_FILE = "config_sentence_transformers.json"
# Early versions named that file after the encoder.
_EARLY_ENCODERS = ("roberta", "distilbert", "camembert", "albert", "xlm-roberta", "xlnet")
_ENCODER_FILES = (ENCODER_FILE, *(f"sentence_{name}_config.json" for name in _EARLY_ENCODERS))
FILES = (MODULES_FILE, *_ENCODER_FILES, MODEL_FILE, "*_*/config.json", "*_Dense/model.safetensors")

# The older form has a switch for each pooling.
POOLING_SWITCHES = {
    "cls": "pooling_mode_cls_token",
    "max": "pooling_mode_max_tokens",
    "mean": "pooling_mode_mean_tokens",
    "mean_sqrt_len_tokens": "pooling_mode_mean_sqrt_len_tokens",
    "weightedmean": "pooling_mode_weightedmean_tokens",
    "lasttoken": "pooling_mode_lasttoken",
}
_ACTIVATIONS = {path.rpartition(".")[2]: ours for ours, path in DENSE_ACTIVATIONS.items()}
_OLD_ACTIVATION = "sbert_ce_default_activation_function"
_VECTOR = "sentence_embedding"


class _UnsupportedError(Exception):
    pass


class SentenceFiles:
    """The modules and settings of such a folder. A plain Hugging Face folder has none."""

    def __init__(self, root: str) -> None:
        self._root = root
        path = os.path.join(root, MODULES_FILE)
        listed = parse_json(TextFile(path, "utf-8").text(), path) if filesystem.exists(path) else []
        try:
            self._modules = [(_kind(each["type"]), self._below(each["path"])) for each in listed]
        except (AttributeError, KeyError, TypeError) as error:
            raise InputError(f"{path} must list modules, each with a type and a path.") from error
        # The first versions kept the encoder in a folder of its own.
        self.encoder_folder = self._modules[0][1] if self._modules else root
        self._general = read_optional_json(root, MODEL_FILE)
        candidates = (read_optional_json(self.encoder_folder, name) for name in _ENCODER_FILES)
        self._encoder = next(filter(None, candidates), {})
        # Settings that replace those of tokenizer_config.json and of config.json.
        self.tokenizer_args = self._arguments("tokenizer_args", "processor_kwargs")
        self.config_args = self._arguments("config_args", "config_kwargs")

    def are_present(self, config: Mapping[str, Any]) -> bool:
        return bool(self._modules) or _OLD_ACTIVATION in config

    def dense_folders(self) -> list[str]:
        return [folder for kind, folder in self._modules if kind == "Dense"]

    def settings(self) -> SentenceSettings | None:
        """Returns how the embedding is made, or None if nothing pools, as in a cross-encoder."""
        if len(self._modules) < 2:
            return None
        try:
            return SentenceSettings(**self._of_the_input(), **self._of_the_layers())
        except _UnsupportedError as error:
            return SentenceSettings(unsupported=str(error))
        except (AttributeError, KeyError, TypeError) as error:
            return SentenceSettings(unsupported=f"settings of an unknown form ({error!r})")

    def rank_activation(self, config: Mapping[str, Any]) -> str:
        """Returns a cross-encoder's activation, from the newest of the places that have held it."""
        path = (
            self._general.get("activation_fn")
            or (config.get("sentence_transformers") or {}).get("activation_fn")
            or config.get(_OLD_ACTIVATION)
        )
        return _activation(path) if path else "sigmoid"

    def cross_encoder_prompt(self) -> str | None:
        """Returns the prompt that a model without pooling puts before every query."""
        prompts = self._general.get("prompts")
        if len(self._modules) > 1 or not isinstance(prompts, dict):
            return None
        return prompts.get(str(self._general.get("default_prompt_name")))

    def _arguments(self, old_name: str, new_name: str) -> dict[str, Any]:
        arguments = self._encoder.get(old_name) or self._encoder.get(new_name) or {}
        if not isinstance(arguments, dict):
            raise InputError(f"{self.encoder_folder}: {old_name} must map names to values.")
        return arguments

    def _below(self, path: str) -> str:
        return os.path.join(self._root, os.path.basename(path)) if path else self._root

    def _of_the_input(self) -> dict[str, Any]:
        encoder, general = self._encoder, self._general
        for name in ("query_length", "document_length", "query_expansion", "processing_kwargs"):
            if encoder.get(name):
                raise _UnsupportedError(f"the setting {name}")
        if (similarity := general.get("similarity_fn_name") or "cosine") not in SIMILARITIES:
            raise _UnsupportedError(f"the similarity {similarity}")
        return {
            "max_seq_length": self.tokenizer_args.get(
                "model_max_length", encoder.get("max_seq_length")
            ),
            "do_lower_case": bool(encoder.get("do_lower_case")),
            "prompts": {name: text or "" for name, text in (general.get("prompts") or {}).items()},
            "default_prompt_name": general.get("default_prompt_name"),
            "truncate_dim": general.get("truncate_dim"),
            "similarity": similarity,
        }

    def _of_the_layers(self) -> dict[str, Any]:
        # Dropout does nothing outside training.
        modules = [module for module in self._modules if module[0] != "Dropout"]
        normalizes = modules[-1][0] == "Normalize"
        expected = ["Transformer", "Pooling", *["Dense"] * (len(modules) - 2 - normalizes)]
        for (kind, _), wanted in zip(modules, expected, strict=False):
            if kind != wanted:
                place = " in that place" if kind in (*expected, "Dense", "Normalize") else ""
                raise _UnsupportedError(f"the module {kind}{place}")
        for kind, folder in modules[2:]:
            config = read_optional_json(folder, "config.json")
            ends = {config.get(f"module_{end}_name") or _VECTOR for end in ("input", "output")}
            if ends != {_VECTOR}:
                raise _UnsupportedError(f"the module {kind} on other features than {_VECTOR}")
        pooling = read_json(os.path.join(modules[1][1], "config.json"))
        return {
            "pooling": _pooling_modes(pooling),
            "include_prompt": pooling.get("include_prompt", True),
            "dense_layers": tuple(map(_dense_layer, self.dense_folders())),
            "normalize": normalizes,
        }


def _kind(path: str) -> str:
    """Shortens the path of one of their classes, which have moved between versions."""
    return path.rpartition(".")[2] if path.startswith("sentence_transformers.") else path


def _activation(path: str) -> str:
    return _ACTIVATIONS.get(path.rpartition(".")[2], path) if path.startswith("torch.") else path


def _pooling_modes(config: Mapping[str, Any]) -> tuple[str, ...]:
    switched = [mode for mode, switch in POOLING_SWITCHES.items() if config.get(switch)]
    modes = config.get("pooling_mode") or switched or "mean"
    modes = (modes,) if isinstance(modes, str) else tuple(modes)
    if unknown := [mode for mode in modes if mode not in POOLING_MODES]:
        raise _UnsupportedError(f"the pooling {unknown[0]}")
    return modes


def _dense_layer(folder: str) -> DenseLayer:
    config = read_json(os.path.join(folder, "config.json"))
    activation = _activation(config.get("activation_function", "torch.nn.Tanh"))
    if activation not in DENSE_ACTIVATIONS:
        raise _UnsupportedError(f"the activation {activation}")
    if config.get("use_residual"):
        raise _UnsupportedError("the module Dense with a residual")
    if not filesystem.exists(os.path.join(folder, "model.safetensors")):
        raise _UnsupportedError(f"{os.path.basename(folder)} without a model.safetensors")
    return DenseLayer(config["out_features"], activation, config.get("bias", True))
