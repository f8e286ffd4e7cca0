"""Writing a model as a folder that transformers loads."""

import os
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import safetensors
from safetensors import numpy as safetensors_numpy

from core.errors import InputError
from core.files import write_bytes, write_json, write_lines
from data.tokenization.hf_tokenizer import TOKENIZER_FILE, LibraryVocabulary
from data.tokenization.vocabulary import CLS, MASK, PAD, SEP, UNK
from export.model_readme import write_readme
from export.padded_model import ExportCheck
from export.sentence_transformers_writer import torch_activation, write_modules
from inference.tensorflow_backend import TensorFlowBackend
from model_io import hugging_face, hugging_face_tokenizer
from model_io.families import FAMILIES
from model_io.hugging_face import POSITIONS, SEGMENTS
from model_io.metadata import VOCAB_FILE, ModelMetadata
from model_io.stored_model import open_model
from model_io.task_spec import NO_HEAD
from model_io.trained_model import TrainedModel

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
    has_more_layers = {"bilstm_layers", "feature_layers"} & model.metadata.head_settings.keys()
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
    variables = backend.network.named_weights() | backend.sentence_head.named_weights()
    weights = {name: each.numpy() for name, each in variables.items() if _is_written(name, model)}
    config = _config(model, weights)
    if FAMILIES[config["model_type"]].skips_positions:
        weights[POSITIONS] = np.pad(weights[POSITIONS], ((config["pad_token_id"] + 1, 0), (0, 0)))
    tensors = {
        _their_name(name, model): array.T if name.endswith("/kernel") else array
        for name, array in _in_target_units(weights, model.metadata).items()
        if not name.startswith("sentence/")
    }
    write_json(os.path.join(folder, hugging_face.CONFIG_FILE), config)
    _save_weights(tensors, folder)
    _write_tokenizer(model, folder)
    write_readme(model, folder)
    if model.metadata.sentence and not model.sentence.unsupported:
        write_modules(model, weights, folder, _save_weights)


def _is_written(name: str, model: TrainedModel) -> bool:
    """A relative's class has no place for some of BERT's weights."""
    family, architecture = model.spec.config.family, model.head.architecture or ""
    is_pooled = architecture.endswith(("SequenceClassification", "MultipleChoice"))
    if family == "distilbert" and (name == SEGMENTS or ("/pooler/" in name and not is_pooled)):
        return False
    return name in model.stored.weights.shapes and (family == "bert" or "/seq_rel" not in name)


def _save_weights(tensors: dict[str, np.ndarray], folder: str) -> None:
    """After the config, whose permissions it takes."""
    path = os.path.join(folder, hugging_face.WEIGHTS_FILE)
    laid_out = {name: np.ascontiguousarray(tensor) for name, tensor in tensors.items()}
    try:
        safetensors_numpy.save_file(laid_out, path, metadata={"format": "pt"})
    except safetensors.SafetensorError as error:  # As it reports a full disk.
        raise OSError(str(error)) from error
    os.chmod(path, os.stat(os.path.join(folder, hugging_face.CONFIG_FILE)).st_mode)


def _write_tokenizer(model: TrainedModel, folder: str) -> None:
    vocabulary, settings = model.spec.tokenizer.vocabulary, {}
    if isinstance(vocabulary, LibraryVocabulary):
        write_bytes(os.path.join(folder, TOKENIZER_FILE), [vocabulary.definition.encode()])
        for name in vocabulary.ids.keys() & {CLS, SEP, MASK, PAD, UNK}:
            settings[f"{name.strip('[]').lower()}_token"] = vocabulary.tokens[vocabulary.ids[name]]
        settings = dict(sorted(settings.items()), tokenizer_class="PreTrainedTokenizerFast")
    else:
        write_lines(os.path.join(folder, VOCAB_FILE), vocabulary.word_pieces())
        settings = _word_piece_settings(model)
    path = os.path.join(folder, hugging_face_tokenizer.CONFIG_FILE)
    write_json(path, {**settings, "model_max_length": model.max_seq_length})


def _word_piece_settings(model: TrainedModel) -> dict[str, Any]:
    tokenizer = model.spec.tokenizer
    rules = tokenizer.vocabulary.rules
    settings: dict[str, Any] = {
        "tokenizer_class": "BertTokenizer"
        if model.spec.config.reads_segments
        else "DistilBertTokenizer",
        "do_lower_case": tokenizer.do_lower_case,
        "strip_accents": rules.strip_accents,
        "tokenize_chinese_chars": rules.tokenize_chinese_chars,
    }
    if rules.added_tokens:
        fields = ("content", "normalized", "single_word")
        settings["added_tokens_decoder"] = {
            token.id: {name: getattr(token, name) for name in fields}
            for token in rules.added_tokens
        }
    return settings


def _their_name(name: str, model: TrainedModel) -> str:
    head, family = model.head, FAMILIES[model.spec.config.family]
    if head.architecture == NO_HEAD.architecture:
        name = name.removeprefix("bert/")
    elif head.their_layer and name.startswith(f"{head.scope}output_"):
        name = f"{head.their_layer}/{name.removeprefix(head.scope)}"
    for pattern, replacement in _RENAMES:
        name = re.sub(pattern, replacement, name)
    is_classifier = head.architecture == "BertForSequenceClassification"
    return family.own_name(name.replace("/", "."), is_classifier)


def _in_target_units(
    weights: Mapping[str, np.ndarray], metadata: ModelMetadata
) -> dict[str, np.ndarray]:
    """transformers has no place for a regression's mean and deviation but the head itself."""
    if "target_mean" not in metadata.head_settings:
        return dict(weights)
    mean, deviation = (
        metadata.head_settings["target_mean"],
        metadata.head_settings["target_deviation"],
    )
    return {
        **weights,
        "output_weights": weights["output_weights"] * deviation,
        "output_bias": weights["output_bias"] * deviation + mean,
    }


def _config(model: TrainedModel, weights: Mapping[str, np.ndarray]) -> dict[str, Any]:
    ours, metadata, head = model.spec.config, model.metadata, model.head
    has_next_sentence = "cls/seq_relationship/output_bias" in weights
    is_tanh_gelu = (ours.activation, ours.gelu_form) == ("gelu", "tanh")
    family, padding = FAMILIES[ours.family], model.spec.tokenizer.vocab.get(PAD)
    if padding is None:
        raise InputError("the vocabulary has no [PAD], which transformers needs.")
    settings = {name: getattr(ours, name) for name in hugging_face.SHARED_SETTINGS}
    settings["hidden_act"] = "gelu_pytorch_tanh" if is_tanh_gelu else ours.activation
    settings["max_position_embeddings"] += family.skips_positions * (padding + 1)
    config = {
        theirs: value
        for name, value in settings.items()
        if (theirs := family.settings.get(name, name))
    }
    architecture = "BertForPreTraining" if has_next_sentence else head.architecture or ""
    config |= {
        "model_type": ours.family,
        "architectures": [family.class_name(architecture)],
        "pad_token_id": padding,
    }
    if head.has_labels and not metadata.labels:
        activation = torch_activation(metadata.rank_activation or "linear")
        config["sentence_transformers"] = {"activation_fn": activation}
    if head.has_labels:
        labels = metadata.labels or ["LABEL_0"]
        config["id2label"] = dict(enumerate(labels))
        config["label2id"] = {label: index for index, label in enumerate(labels)}
    if metadata.thresholds:
        config["thresholds"] = metadata.thresholds
    if metadata.head_settings.get("multi_label"):
        config["problem_type"] = hugging_face.MULTI_LABEL_PROBLEM
    elif head.has_labels and (not metadata.labels or metadata.head_settings.get("several_values")):
        config["problem_type"] = "regression"
    return config
