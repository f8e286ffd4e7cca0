"""Writing a model as a folder that transformers and sentence-transformers load."""

import json
import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import safetensors
import tokenizers
from safetensors import numpy as safetensors_numpy

from core.errors import InputError, log
from core.files import make_folder, write_bytes, write_json, write_lines
from data.batches.examples import TextEncoder
from data.tokenization.hf_tokenizer import TOKENIZER_FILE, HuggingFaceVocabulary, set_prefix_space
from data.tokenization.tokenizer import Tokenizer
from data.tokenization.vocabulary import CLS, MASK, PAD, SEP, UNK
from export.model_readme import differences_in_transformers, write_readme
from export.padded_model import ExportCheck
from inference.tensorflow_backend import TensorFlowBackend
from model_io import hugging_face, hugging_face_tokenizer, sentence_transformers
from model_io.checkpoints import POSITIONS
from model_io.families import FAMILIES, POOLER
from model_io.metadata import VOCAB_FILE
from model_io.stored_model import open_model
from model_io.task_spec import NO_HEAD
from model_io.trained_model import TrainedModel
from modeling.sentence_settings import DENSE_ACTIVATIONS, POOLING_MODES

_SPECIAL_TOKENS = (PAD, UNK, CLS, SEP, MASK)
# These describe the training data, or have a place in the tokenizer's files.
_UNEXPORTED_SETTINGS = ("max_seq_length", "columns", "eval_fraction", "held_out")


def export(backend: TensorFlowBackend, folder: str, check: ExportCheck) -> float:
    """Writes the folder, reads it back, and returns its largest difference from the model."""
    model = backend.model
    has_more_layers = {"bilstm_layers", "feature_layers"} & model.metadata.head_settings.keys()
    if has_more_layers or model.spec.config.direction != "both" or not model.head.architecture:
        raise InputError(
            f"{model.stored.name} reads in one direction, or has a BiLSTM or another head that "
            "transformers' BERT lacks. Choose another --format."
        )
    if model.metadata.min_confidence:
        raise InputError(
            f"{model.stored.name} abstains, and transformers would give every text a label. Choose "
            "another --format, or accept that with --min_confidence=0."
        )
    _write_folder(backend, folder)
    reloaded = TrainedModel.of(open_model(folder, [model.head]), model.head)
    if _sample_inputs(reloaded) != _sample_inputs(model):
        raise InputError("the export tokenizes or cuts texts differently, so it was not kept.")
    for difference in differences_in_transformers(model):
        log.warning("%s", difference)
    return check.require_same(check.packed_outputs(TensorFlowBackend(reloaded)))


def _sample_inputs(model: TrainedModel) -> list[list[int]]:
    """Returns the ids of an awkward text and of one that is too long, as a predictor cuts it."""
    long_text = model.settings.get("long_text", "head")
    encode = TextEncoder(model.spec.tokenizer, model.max_seq_length, long_text)
    texts = (" Straße, naïve 中文!", " it" + " is" * model.max_seq_length + " a long text.")
    return [example.token_ids.tolist() for text in texts for example in encode([text])]


def _write_folder(backend: TensorFlowBackend, folder: str) -> None:
    model = backend.model
    variables = backend.network.named_weights() | backend.sentence_head.named_weights()
    stored = model.stored.weights.shapes
    weights = {name: each.numpy() for name, each in variables.items() if name in stored}
    names = _tensor_names(model)
    config = _config(model, "cls/seq_relationship/output_bias" in weights.keys() & names.keys())
    if unused := FAMILIES[model.spec.config.family].unused_positions(config):
        weights[POSITIONS] = np.pad(weights[POSITIONS], ((unused, 0), (0, 0)))
    settings = model.metadata.head_settings
    if "target_mean" in settings:  # They have no place for a regression's unit but the head itself.
        for name, mean in (("output_weights", 0), ("output_bias", settings["target_mean"])):
            weights[name] = weights[name] * settings["target_deviation"] + mean
    tensors = {
        names[name]: array.T if name.endswith("/kernel") else array
        for name, array in weights.items()
        if name in names
    }
    write_json(os.path.join(folder, hugging_face.CONFIG_FILE), config)
    _save_weights(tensors, folder)
    _write_tokenizer(model, folder)
    write_readme(model, folder)
    if model.metadata.sentence and not model.sentence.unsupported:
        _write_modules(model, weights, folder)


def _tensor_names(model: TrainedModel) -> dict[str, str]:
    """Maps our name to theirs, for each tensor that their class has a place for."""
    head, family = model.head, FAMILIES[model.spec.config.family]
    is_classifier = head.architecture == "BertForSequenceClassification"
    names = family.tensor_names(
        range(model.spec.config.num_hidden_layers),
        {head.scope: family.output_layer(head.their_layer)} if head.their_layer else {},
        is_classifier,
        prefix="" if head.architecture == NO_HEAD.architecture else family.weight_prefix,
    )
    pools_texts = is_classifier or head.architecture == "BertForMultipleChoice"
    pools_tokens = model.spec.config.traits.pools_tokens and head.their_layer
    if POOLER in family.encoder or pools_texts or pools_tokens:
        return names
    return {ours: theirs for ours, theirs in names.items() if "/pooler/" not in ours}


def _save_weights(tensors: dict[str, np.ndarray], folder: str) -> None:
    """Writes model.safetensors with the permissions of the config, which must be there."""
    path = os.path.join(folder, hugging_face.WEIGHTS_FILE)
    contiguous = {name: np.ascontiguousarray(tensor) for name, tensor in tensors.items()}
    try:
        safetensors_numpy.save_file(contiguous, path, metadata={"format": "pt"})
    except safetensors.SafetensorError as error:  # As it reports a full disk.
        raise OSError(str(error)) from error
    os.chmod(path, os.stat(os.path.join(folder, hugging_face.CONFIG_FILE)).st_mode)


def _config(model: TrainedModel, has_next_sentence: bool) -> dict[str, Any]:
    metadata, head, family = model.metadata, model.head, FAMILIES[model.spec.config.family]
    if PAD not in model.spec.tokenizer.vocab:
        raise InputError("the vocabulary has no [PAD], which transformers needs.")
    config = family.their_settings(model.spec.config, model.spec.tokenizer.vocab[PAD])
    architecture = "BertForPreTraining" if has_next_sentence else head.architecture or ""
    config["architectures"] = [family.class_name(architecture)]
    if head.has_labels:
        labels = metadata.labels or [hugging_face.UNNAMED_LABEL]
        config["id2label"] = dict(enumerate(labels))
        config["label2id"] = {label: index for index, label in enumerate(labels)}
        if len(labels) == 1:
            activation = _torch_activation(metadata.rank_activation or "linear")
            config["sentence_transformers"] = {"activation_fn": activation}
    optional = {
        "problem_type": _problem_type(model),
        "thresholds": metadata.thresholds,
        hugging_face.INPUT_SETTINGS_KEY: {
            name: value
            for name, value in metadata.input_settings.items()
            if name not in _UNEXPORTED_SETTINGS
        },
    }
    return config | {key: value for key, value in optional.items() if value}


def _problem_type(model: TrainedModel) -> str | None:
    if isinstance(model.stored.weights, hugging_face.SafetensorsWeights):
        return model.stored.weights.problem_type
    if model.metadata.head_settings.get("multi_label"):
        return hugging_face.MULTI_LABEL_PROBLEM
    return "regression" if model.head.has_labels and not model.metadata.labels else None


def _write_tokenizer(model: TrainedModel, folder: str) -> None:
    tokenizer = model.spec.tokenizer
    vocabulary, rules = tokenizer.vocabulary, tokenizer.vocabulary.rules
    has_segments = model.spec.config.reads_segments and vocabulary.second_segment == 1
    segment_ids = ["token_type_ids"] if has_segments else []
    settings: dict[str, Any] = {
        "model_max_length": model.max_seq_length,
        "model_input_names": ["input_ids", *segment_ids, "attention_mask"],
    }
    if isinstance(vocabulary, HuggingFaceVocabulary):
        settings["tokenizer_class"] = "PreTrainedTokenizerFast"
        for name in filter(vocabulary.ids.__contains__, _SPECIAL_TOKENS):
            settings[f"{name.strip('[]').lower()}_token"] = vocabulary.tokens[vocabulary.ids[name]]
        definition = json.loads(vocabulary.definition)
        if model.head.architecture == "BertForTokenClassification":
            set_prefix_space(definition, True)  # It learned every word with a space before it.
        if (definition["pre_tokenizer"] or {}).get("type") == "ByteLevel":
            settings["add_prefix_space"] = definition["pre_tokenizer"]["add_prefix_space"]
        text = json.dumps(definition, ensure_ascii=False)
    else:
        write_lines(os.path.join(folder, VOCAB_FILE), vocabulary.word_pieces())
        text = _word_piece_definition(tokenizer)
        settings |= {
            "tokenizer_class": "BertTokenizer" if has_segments else "DistilBertTokenizer",
            "do_lower_case": tokenizer.do_lower_case,
            "strip_accents": rules.strip_accents,
            "tokenize_chinese_chars": rules.tokenize_chinese_chars,
        }
    write_bytes(os.path.join(folder, TOKENIZER_FILE), [text.encode()])
    write_json(os.path.join(folder, hugging_face_tokenizer.CONFIG_FILE), settings)


def _word_piece_definition(ours: Tokenizer) -> str:
    """Returns the tokenizer.json that holds the added tokens, and that servers such as TEI need."""
    rules = ours.vocabulary.rules
    ids = {token: index for index, token in enumerate(ours.vocabulary.word_pieces())}
    theirs = tokenizers.Tokenizer(
        tokenizers.models.WordPiece(ids, unk_token=UNK, max_input_chars_per_word=rules.longest_word)
    )
    theirs.normalizer = rules.library_normalizer(ours.do_lower_case)
    theirs.pre_tokenizer = tokenizers.pre_tokenizers.BertPreTokenizer()
    theirs.post_processor = tokenizers.processors.BertProcessing((SEP, ids[SEP]), (CLS, ids[CLS]))
    theirs.decoder = tokenizers.decoders.WordPiece()
    theirs.add_special_tokens([token for token in _SPECIAL_TOKENS if token in ids])
    theirs.add_tokens([token.for_library() for token in rules.added_tokens])
    for token in rules.added_tokens:
        if theirs.token_to_id(token.content) != token.id:
            raise InputError(
                f"transformers cannot give the added token {token.content!r} its id {token.id}, "
                "since the ids before it have a gap. Choose another --format."
            )
    return theirs.to_str()


def _write_modules(model: TrainedModel, weights: Mapping[str, np.ndarray], folder: str) -> None:
    """Writes the files of sentence-transformers, in the older form that every version reads."""
    settings, modules = model.sentence, {"": "Transformer"}

    def add(kind: str, config: dict[str, object]) -> str:
        modules[path := f"{len(modules)}_{kind}"] = kind
        make_folder(place := os.path.join(folder, path))
        write_json(os.path.join(place, "config.json"), config)
        return place

    pooling: dict[str, object] = {"word_embedding_dimension": model.spec.config.hidden_size}
    if list(settings.pooling) == [mode for mode in POOLING_MODES if mode in settings.pooling]:
        pooling |= {
            name: mode in settings.pooling
            for mode, name in sentence_transformers.POOLING_SWITCHES.items()
        }
    else:  # Switches cannot give an order.
        pooling["pooling_mode"] = settings.pooling
    add("Pooling", pooling | {"include_prompt": settings.include_prompt})
    for number, layer in enumerate(settings.dense_layers):
        kernel = weights[f"sentence/dense_{number}/kernel"]
        config = {
            "in_features": len(kernel),
            "out_features": layer.size,
            "bias": layer.has_bias,
            "activation_function": _torch_activation(layer.activation),
        }
        tensors = {"linear.weight": kernel.T}
        if layer.has_bias:
            tensors["linear.bias"] = weights[f"sentence/dense_{number}/bias"]
        _save_weights(tensors, add("Dense", config))
    if settings.normalize:
        add("Normalize", {})

    listed = [
        {"idx": n, "name": str(n), "path": path, "type": f"sentence_transformers.models.{kind}"}
        for n, (path, kind) in enumerate(modules.items())
    ]
    write_json(os.path.join(folder, sentence_transformers.MODULES_FILE), listed)
    encoder = {"max_seq_length": model.sentence_length, "do_lower_case": settings.do_lower_case}
    write_json(os.path.join(folder, sentence_transformers.ENCODER_FILE), encoder)
    prompts = dict(settings.prompts)
    if settings.default_prompt_name:  # They refuse a default that names no prompt.
        prompts.setdefault(settings.default_prompt_name, "")
    if document := settings.prompt("document"):  # Their own empty one would hide a "passage".
        prompts["document"] = document
    general = {
        "prompts": prompts,
        "default_prompt_name": settings.default_prompt_name,
        "similarity_fn_name": settings.similarity,
        "truncate_dim": settings.truncate_dim,
    }
    write_json(os.path.join(folder, sentence_transformers.MODEL_FILE), general)


def _torch_activation(name: str) -> str:
    return f"torch.nn.modules.{DENSE_ACTIVATIONS[name]}" if name in DENSE_ACTIVATIONS else name
