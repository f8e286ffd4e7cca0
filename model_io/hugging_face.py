"""Reading a Hugging Face folder, under the original's names for weights and settings."""

import functools
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import ml_dtypes  # noqa: F401  It teaches NumPy bfloat16, which some weights are stored in.
import numpy as np
import safetensors

from core import filesystem
from core.errors import InputError
from core.files import fingerprint, fingerprint_of_file, fingerprint_of_items
from core.json_text import read_json
from model_io.checkpoints import POSITIONS, SEGMENTS, WORD_EMBEDDINGS
from model_io.families import DECODER, DECODER_BIAS, MASKED_LM_BIAS, POOLER, family_of
from model_io.hugging_face_tokenizer import TokenizerFiles
from model_io.metadata import HeadSettings, InputSettings, ModelMetadata
from model_io.sentence_transformers import SentenceFiles
from model_io.task_spec import TaskSpec

CONFIG_FILE = "config.json"
WEIGHTS_FILE = "model.safetensors"
SHARD_INDEX_FILE = "model.safetensors.index.json"
MULTI_LABEL_PROBLEM = "multi_label_classification"
# In the config.json of our exports: settings such as long_text, which transformers lacks.
INPUT_SETTINGS_KEY = "bertkit_input_settings"
# Their name for a single output that has no other.
UNNAMED_LABEL = "LABEL_0"

# An untied decoder differs from the word embeddings in every row, so a few rows show it.
_ROWS_COMPARED = 100


class HuggingFaceFolder:
    """A folder's `weights`, and what our own folders hold in their other three files."""

    def __init__(self, folder: str, name: str, heads: Sequence[TaskSpec]) -> None:
        self._sentence_files = files = SentenceFiles(folder)
        self._folder = folder = files.encoder_folder
        self._config = theirs = read_json(os.path.join(folder, CONFIG_FILE)) | files.config_args
        self._family = family = family_of(theirs, name)
        architecture = (theirs.get("architectures") or [""])[0]
        heads = [head for head in heads if head.their_layer]
        named = [h for h in heads if family.class_name(h.architecture or "") == architecture]
        # Several heads call their layer "classifier". The one that the config names wins.
        scopes = {
            family.output_layer(str(head.their_layer)): head.scope
            for head in reversed([*named, *heads])
        }
        self.weights = SafetensorsWeights(folder, name, theirs, scopes)
        self.settings = family.our_settings(theirs)

        # A plain BERT may have been trained with the original's tokenizer.
        is_plain_bert = "family" not in self.settings and not files.are_present(theirs)
        num_embeddings = self.weights.shapes.get(WORD_EMBEDDINGS, [0])[0]
        self._tokenizer = TokenizerFiles(
            folder, name, theirs, files.tokenizer_args, num_embeddings, is_plain_bert
        )
        self.vocabulary = self._tokenizer.vocabulary
        if self.settings["type_vocab_size"] != 1 and self._tokenizer.overrides_segments:
            self.settings["use_segment_ids"] = self._tokenizer.gives_segment_ids
        self.metadata = self._metadata(named[0].name if named else None)

    def unsupported(self) -> str | None:
        """Names what would make our outputs differ from theirs. The model can still be a start."""
        if self._tokenizer.truncates_left:
            return "a tokenizer with truncation_side left"
        if self._sentence_files.cross_encoder_prompt():
            return "a default prompt for a cross-encoder"
        if self.metadata.head or MASKED_LM_BIAS not in self.weights.shapes:
            return None
        if self.weights.has_untied_decoder:
            return "a masked-LM decoder that is not tied to its word embeddings"
        is_exact_gelu = (self.settings["hidden_act"], self.settings["gelu_form"]) == ("gelu", "erf")
        if self._family.has_fixed_head_activation and not is_exact_gelu:
            return "a masked-LM head whose activation is not its hidden_act"
        return None

    def _metadata(self, head: str | None) -> ModelMetadata:
        theirs, files, shapes = self._config, self._sentence_files, self.weights.shapes
        if (sentence := files.settings()) and not sentence.unsupported:
            self.weights.add_dense_layers(files.dense_folders())
        stored = theirs.get(INPUT_SETTINGS_KEY)
        input_settings = InputSettings(**stored) if isinstance(stored, dict) else InputSettings()
        num_positions = self.settings["max_position_embeddings"]
        if isinstance(num_positions, int) and (length := self._tokenizer.max_length(num_positions)):
            input_settings["max_seq_length"] = length
        [num_outputs] = shapes.get("output_bias", [0])
        head_settings = _head_settings(theirs.get("problem_type"), num_outputs)
        labels = _labels(theirs, self._folder, min_count=1 if head_settings else 2)
        if num_outputs == 1 and theirs.get("problem_type") is None:
            labels = labels or (UNNAMED_LABEL,)
        return ModelMetadata(
            do_lower_case=self._tokenizer.do_lower_case,
            head=head,
            labels=labels,
            input_settings=input_settings,
            head_settings=head_settings,
            tokenizer_rules=self._tokenizer.rules,
            sentence=sentence,
            rank_activation=files.rank_activation(theirs) if num_outputs == 1 else None,
            thresholds=_thresholds(theirs) if head_settings.get("multi_label") else None,
        )


def _head_settings(problem_type: object, num_outputs: int) -> HeadSettings:
    """Reads outputs as their pipeline does: one is a probability, and several are classes."""
    if problem_type == "regression":
        return {"several_values": True} if num_outputs > 1 else {}
    if num_outputs == 1 or (problem_type == MULTI_LABEL_PROBLEM and num_outputs):
        return {"multi_label": True}
    return {}


def _labels(theirs: Mapping[str, Any], folder: str, min_count: int) -> tuple[str, ...] | None:
    try:
        names = {int(index): str(label) for index, label in (theirs.get("id2label") or {}).items()}
    except (AttributeError, ValueError) as error:
        raise InputError(f"{folder}: id2label must map numbers to names.") from error
    labels = tuple(names[index] for index in sorted(names))
    is_named = any(not re.fullmatch(r"LABEL_\d+", label) for label in labels)
    return labels if is_named and len(labels) >= min_count else None


def _thresholds(theirs: Mapping[str, Any]) -> tuple[float, ...] | None:
    """Returns the thresholds that our own exports store. transformers has no place for any."""
    stored = theirs.get("thresholds")
    is_ours = isinstance(stored, list) and all(type(each) is float for each in stored)
    return tuple(stored or ()) if is_ours else None


class SafetensorsWeights:
    """Their tensors under our names. `scopes` has our scope for each of their output layers."""

    def __init__(
        self, folder: str, name: str, config: Mapping[str, Any], scopes: Mapping[str, str]
    ) -> None:
        family = family_of(config, name)
        self.problem_type = config.get("problem_type")
        self._skipped = family.unused_positions(config)
        stored = {
            _modern(theirs.removeprefix(family.weight_prefix)): _Stored(path, theirs, shape)
            for path in _weight_files(folder, name)
            for theirs, shape in _shapes_in(path).items()
        }
        names = family.tensor_names(
            layers=map(int, re.findall(r"\.(\d+)\.", " ".join(stored))),
            output_layers={scope: layer for layer, scope in scopes.items()},
            is_classifier=f"{family.classifier.get(POOLER)}.weight" in stored,
        )
        found = {ours: stored[theirs] for ours, theirs in names.items() if theirs in stored}
        # Of tied tensors, a file may hold either, or both.
        for ours, tied in ((MASKED_LM_BIAS, DECODER_BIAS), (WORD_EMBEDDINGS, DECODER)):
            if tied in found:
                found.setdefault(ours, found[tied])
        found.pop(DECODER_BIAS, None)
        if MASKED_LM_BIAS not in found:  # What is left of that head belongs to another.
            found = {k: each for k, each in found.items() if "/predictions/transform/" not in k}
        decoder = found.pop(DECODER, None)
        self.has_untied_decoder = decoder is not None and not np.array_equal(
            decoder.read(_ROWS_COMPARED), found[WORD_EMBEDDINGS].read(_ROWS_COMPARED)
        )
        for theirs in stored.keys() - names.values():
            if not theirs.startswith(("pooler.", "embeddings.position_ids")):  # Never used.
                found[theirs.replace(".", "/")] = stored[theirs]

        self._tensors: dict[str, _Stored] = {}
        self.shapes: dict[str, tuple[int, ...]] = {}
        for ours, tensor in sorted(found.items()):
            self._add(ours, tensor)
        if SEGMENTS not in names and {WORD_EMBEDDINGS, POSITIONS} <= self.shapes.keys():
            self.shapes[SEGMENTS] = (1, self.shapes[WORD_EMBEDDINGS][-1])

    def add_dense_layers(self, folders: Sequence[str]) -> None:
        for number, folder in enumerate(folders):
            path = os.path.join(folder, WEIGHTS_FILE)
            for theirs, shape in _shapes_in(path).items():
                kind = "bias" if theirs.endswith("bias") else "kernel"
                self._add(f"sentence/dense_{number}/{kind}", _Stored(path, theirs, shape))

    def read(self, name: str) -> np.ndarray:
        if name == SEGMENTS and name not in self._tensors:
            return np.zeros(self.shapes[name], np.float32)
        array = self._tensors[name].read()
        if name == POSITIONS:
            return array[self._skipped :]
        return array.T if name.endswith("/kernel") else array

    def fingerprint(self) -> str:
        return self._fingerprint

    def old_fingerprint(self) -> str:
        vectors = sorted(name for name, shape in self.shapes.items() if len(shape) == 1)
        return fingerprint(self.read(name).tobytes() for name in vectors)

    @functools.cached_property
    def _fingerprint(self) -> str:
        paths = sorted({tensor.path for tensor in self._tensors.values()})
        return fingerprint_of_items(map(fingerprint_of_file, paths))

    def _add(self, ours: str, tensor: "_Stored") -> None:
        shape = tensor.shape
        if ours == POSITIONS:
            shape = (shape[0] - self._skipped, *shape[1:])
        self.shapes[ours] = shape[::-1] if ours.endswith("/kernel") else shape
        self._tensors[ours] = tensor


class _Stored(NamedTuple):
    """A tensor in a safetensors file."""

    path: str
    name: str
    shape: tuple[int, ...]

    def read(self, max_rows: int | None = None) -> np.ndarray:
        # Opened anew each time, or every page read would stay mapped and count as memory in use.
        with safetensors.safe_open(self.path, "numpy") as file:
            if max_rows is None:
                return file.get_tensor(self.name).astype(np.float32, copy=False)
            return file.get_slice(self.name)[: min(max_rows, self.shape[0])].astype(np.float32)


def _modern(name: str) -> str:
    """Respells the layer norms of early files."""
    return name.replace("Norm.gamma", "Norm.weight").replace("Norm.beta", "Norm.bias")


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
    if filesystem.exists(index := os.path.join(folder, SHARD_INDEX_FILE)):
        shards = set(read_json(index).get("weight_map", {}).values())
        return [os.path.join(folder, shard) for shard in sorted(shards)]
    raise InputError(
        f"{name} has no {WEIGHTS_FILE}. bertkit does not open pytorch_model.bin, since a pickle "
        "can run code.\nConvert it where transformers is installed, keeping its vocabulary: "
        "load it with from_pretrained, then call save_pretrained on the model and the tokenizer."
    )
