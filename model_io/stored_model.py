"""The one place where a model's files are found and read: `open_model`."""

import dataclasses
import functools
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

from core import filesystem
from core.errors import InputError, listing
from core.json_text import read_optional_json
from core.text import TextFile
from data.tokenization.hf_tokenizer import TOKENIZER_FILE, HuggingFaceVocabulary
from data.tokenization.tokenizer import Tokenizer
from data.tokenization.vocabulary import Vocabulary
from model_io import checkpoints, hub, hugging_face, model_spec
from model_io.checkpoints import WORD_EMBEDDINGS, Checkpoint, Weights, load_weights
from model_io.exported import ExportedWeights, is_export
from model_io.metadata import (
    CONFIG_FILE,
    METADATA_FILE,
    NEEDS_METADATA,
    VOCAB_FILE,
    WEIGHTS_PREFIX,
    ModelMetadata,
)
from model_io.model_spec import ModelSpec, Overrides
from model_io.sentence_transformers import MODULES_FILE
from model_io.task_spec import NO_HEAD, TaskSpec
from modeling.types import Variable

_NOT_A_WEIGHT = re.compile(r"/adam_[mv]$|^global_step$|^run_state/")


@dataclasses.dataclass(frozen=True)
class StoredModel:
    """Stored weights, and whatever is stored beside them."""

    name: str
    folder: str
    weights: Weights
    metadata: ModelMetadata
    # The contents of its bert_config.json and vocab.txt, where it has them.
    settings: dict[str, Any] | None
    vocabulary: Vocabulary | None
    overrides: Overrides
    # What bertkit would not run as its own library does. The model can still be a start.
    unsupported: str | None = None

    @functools.cached_property
    def spec(self) -> ModelSpec:
        """The config, vocabulary and casing, checked against the weights and the flags."""
        return model_spec.resolve(self, self.overrides)

    def has_head(self, head: TaskSpec) -> bool:
        return not head.has_weights or f"{head.scope}output_bias" in self.weights.shapes

    def head_among(self, heads: Sequence[TaskSpec]) -> TaskSpec:
        """Returns the head that its metadata names, else the first that it has the weights of."""
        named = [head for head in heads if head.name == self.metadata.head]
        if self.metadata.head and not named:
            raise InputError(
                f"{self.name} has the head {self.metadata.head!r}, which is not one of "
                f"{listing(head.name for head in heads)}. Upgrade bertkit, or mend {METADATA_FILE}."
            )
        with_weights = (head for head in heads if head.has_weights)
        return next(filter(self.has_head, [*named, *with_weights]), NO_HEAD)

    def num_outputs(self, head: TaskSpec) -> int:
        return self.weights.shapes[f"{head.scope}output_bias"][0]

    @property
    def is_export(self) -> bool:
        return isinstance(self.weights, ExportedWeights)

    @property
    def is_quantized(self) -> bool:
        return isinstance(self.weights, ExportedWeights) and self.weights.is_quantized

    @property
    def has_pooler(self) -> bool:
        return "bert/pooler/dense/kernel" in self.weights.shapes

    def model_weight_names(self) -> list[str]:
        """Lists the weights, without the state of the optimizer and of the run."""
        return [name for name in self.weights.shapes if not _NOT_A_WEIGHT.search(name)]

    def check_runnable(self) -> None:
        if self.unsupported:
            raise InputError(
                f"{self.name} has {self.unsupported}, which bertkit does not follow, so its "
                "outputs would be wrong.\nRun it with the library that saved it, or fine-tune "
                "from it with --do_train."
            )

    def as_regression(self) -> "StoredModel":
        """Takes a single unnamed output for a value, as transformers does when it trains."""
        if self.metadata.labels != (hugging_face.UNNAMED_LABEL,):
            return self
        metadata = dataclasses.replace(self.metadata, labels=None, head_settings={})
        return dataclasses.replace(self, metadata=metadata)

    def metadata_for(self, head: TaskSpec) -> ModelMetadata:
        """Returns the metadata to run with. Outputs without names get their numbers as labels."""
        self.check_runnable()
        labels = self.metadata.labels
        if head.has_labels and not labels:
            size = self.num_outputs(head)
            if size > 1 or self.metadata.head_settings.get("multi_label"):
                labels = tuple(map(str, range(size)))
        return dataclasses.replace(self.metadata, head=head.name, labels=labels)

    @property
    def global_step(self) -> int:
        if "global_step" in self.weights.shapes:
            return int(self.weights.read("global_step"))
        return 0

    def load(self, variables: Mapping[str, Variable]) -> None:
        load_weights(self.weights, variables, self.name)


def open_model(
    name: str, heads: Sequence[TaskSpec] = (), overrides: Overrides | None = None
) -> StoredModel:
    """Opens a checkpoint, a model folder, an ONNX export, a Hugging Face folder or a hub name.

    Hugging Face's output layers get the names that the `heads` have for them.
    """
    name = os.path.expanduser(name)
    folder, prefix = _locate(name)
    weights: Weights
    unsupported = None
    if prefix or is_export(folder):
        weights = Checkpoint(prefix) if prefix else ExportedWeights(folder)
        metadata = _stored_metadata(folder)
        settings, vocabulary = stored_beside(folder)
    else:
        theirs = hugging_face.HuggingFaceFolder(folder, name, heads)
        weights, metadata, settings = theirs.weights, theirs.metadata, theirs.settings
        vocabulary, unsupported = theirs.vocabulary, theirs.unsupported()
    if vocabulary is not None:
        vocabulary = vocabulary.with_rules(metadata.tokenizer_rules)
    if WORD_EMBEDDINGS not in weights.shapes:
        raise InputError(
            f"{name} does not hold a BERT under the original's or Hugging Face's names. "
            f"Its weights are {listing(sorted(weights.shapes), 3)}."
        )
    overrides = overrides or Overrides()
    return StoredModel(
        name, folder, weights, metadata, settings, vocabulary, overrides, unsupported
    )


def tokenizer_for(name: str, do_lower_case: bool | None) -> Tokenizer:
    """Returns the tokenizer of a vocab.txt, or of a model."""
    if filesystem.isfile(name) or name.endswith(".txt"):
        vocabulary = Vocabulary.from_file(name)
        return Tokenizer(vocabulary, bool(model_spec.resolve_casing(vocabulary, do_lower_case)))
    return open_model(name, overrides=Overrides(do_lower_case=do_lower_case)).spec.tokenizer


def _locate(name: str) -> tuple[str, str | None]:
    """Returns the model's folder, and its checkpoint if it has one."""
    if prefix := checkpoints.as_prefix(name) or checkpoint_in(name):
        return os.path.dirname(prefix), prefix
    if filesystem.isdir(name):
        marks = (os.path.join(name, file) for file in (hugging_face.CONFIG_FILE, MODULES_FILE))
        if is_export(name) or any(map(filesystem.exists, marks)):
            return name, None
        if others := checkpoints.prefixes_in(name):
            raise InputError(f"{name} holds several checkpoints. Name one: {listing(others, 5)}.")
        raise InputError(f"{name} holds neither a checkpoint nor a Hugging Face model.")
    parent = os.path.dirname(name) or "."
    if filesystem.exists(name):
        raise InputError(f"{name} is not a checkpoint. To use the model beside it, name {parent}.")
    if hub.is_hub_name(name):
        return hub.download(name), None
    nearby = checkpoints.prefixes_in(parent)
    hint = f" That folder holds {listing(nearby, 5)}." if nearby else ""
    raise InputError(f"{name}: no such checkpoint or model folder.{hint}")


def checkpoint_in(folder: str) -> str | None:
    """Returns a folder's finished model, else its run's newest checkpoint, else its only one."""
    if not filesystem.isdir(folder):
        return None
    finished = checkpoints.as_prefix(os.path.join(folder, WEIGHTS_PREFIX))
    newest = checkpoints.newest_in(folder)
    if finished and newest:
        metadata = ModelMetadata.read(folder)
        return finished if metadata and metadata.global_step is not None else newest
    others = checkpoints.prefixes_in(folder)
    return finished or newest or (others[0] if len(others) == 1 else None)


def stored_beside(folder: str) -> tuple[dict[str, Any] | None, Vocabulary | None]:
    """Reads a folder's bert_config.json and vocabulary, where it has them."""
    settings = read_optional_json(folder, CONFIG_FILE)
    settings.pop(NEEDS_METADATA, None)
    vocabulary: Vocabulary | None = None
    if filesystem.exists(path := os.path.join(folder, VOCAB_FILE)):
        vocabulary = model_spec.read_stored_vocabulary(path)
    elif filesystem.exists(os.path.join(folder, METADATA_FILE)):
        path = os.path.join(folder, TOKENIZER_FILE)
        if filesystem.exists(path):
            vocabulary = HuggingFaceVocabulary(TextFile(path, "utf-8").text(), path)
    return settings or None, vocabulary


def _stored_metadata(folder: str) -> ModelMetadata:
    metadata = ModelMetadata.read(folder)
    if metadata is None and read_optional_json(folder, CONFIG_FILE).get(NEEDS_METADATA):
        raise InputError(
            f"{os.path.join(folder, METADATA_FILE)} is missing. It held the model's labels and the "
            f"settings of its input.\nPut it back, or remove {NEEDS_METADATA} from {CONFIG_FILE} "
            "to use numbered labels and the default settings."
        )
    return metadata or ModelMetadata()
