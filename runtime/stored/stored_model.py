"""A model names itself: from one path or hub name to its weights, config and vocabulary."""

import dataclasses
import os
import re
from collections.abc import Mapping
from typing import Any

from core.errors import InputError, listing
from core.files import gfile
from core.text import read_json
from data.tokenization.vocabulary import Vocabulary
from modeling.types import Variable
from runtime.stored import checkpoints, hugging_face
from runtime.stored.checkpoints import Checkpoint, Weights
from runtime.stored.model_card import (
    CONFIG_FILE,
    HEAD_SCOPES,
    VOCAB_FILE,
    WEIGHTS_PREFIX,
    ModelCard,
)

WORD_EMBEDDINGS = "bert/embeddings/word_embeddings"

# The last two are a constant and a copy that some Hugging Face files hold.
_NOT_A_WEIGHT = re.compile(r"/adam_[mv]$|^global_step$|^run_state/|/position_ids$|/decoder/")


@dataclasses.dataclass(frozen=True)
class Source:
    """Stored weights, and whatever is stored beside them."""

    name: str
    folder: str
    weights: Weights
    settings: dict[str, Any] | None
    vocabulary: Vocabulary | None
    card: ModelCard

    def has_head(self, head: str) -> bool:
        return f"{HEAD_SCOPES[head]}output_bias" in self.weights.shapes

    @property
    def head(self) -> str | None:
        """The kind of output layer that it has. One for a task counts before pre-training's."""
        kinds = (self.card.head, *reversed(HEAD_SCOPES))
        return next((kind for kind in kinds if kind and self.has_head(kind)), None)

    @property
    def has_pooler(self) -> bool:
        return "bert/pooler/dense/kernel" in self.weights.shapes

    def model_weight_names(self) -> list[str]:
        """Without the state of the optimizer and of the run."""
        return [name for name in self.weights.shapes if not _NOT_A_WEIGHT.search(name)]

    def card_for(self, head: str) -> ModelCard:
        """The card, where a head that names no labels has its outputs' numbers for them."""
        if head not in ("classification", "tagging") or self.card.labels:
            return self.card
        [size] = self.weights.shapes[f"{HEAD_SCOPES[head]}output_bias"]
        labels = tuple(map(str, range(size))) if size > 1 else None
        return dataclasses.replace(self.card, labels=labels)

    @property
    def global_step(self) -> int:
        if "global_step" in self.weights.shapes:
            return int(self.weights.read("global_step"))
        return 0

    def load(self, variables: Mapping[str, Variable]) -> None:
        load_weights(self.weights, variables, self.name)


def load_weights(weights: Weights, variables: Mapping[str, Variable], place: str) -> None:
    """Sets every one of the variables. A missing or misshapen weight fails before any is set."""
    if missing := [name for name in variables if name not in weights.shapes]:
        raise InputError(f"{place} lacks weights that the model needs: {listing(missing, 4)}.")
    for name, variable in variables.items():
        if weights.shapes[name] != tuple(variable.shape):
            raise InputError(
                f"{place} holds {name} with shape {list(weights.shapes[name])}, but this model's "
                f"is {list(variable.shape)}. Check --bert_config_file."
            )
    for name, variable in variables.items():
        variable.assign(weights.read(name))


def open_source(name: str) -> Source:
    """Opens a checkpoint, a model folder, a Hugging Face folder or a hub name."""
    source = _open(os.path.expanduser(name))
    if WORD_EMBEDDINGS not in source.weights.shapes:
        raise InputError(
            f"{name} does not hold a BERT under the original's or Hugging Face's names. "
            f"Its weights are {listing(sorted(source.weights.shapes), 3)}."
        )
    return source


def _open(name: str) -> Source:
    if prefix := checkpoints.as_prefix(name):
        return _open_checkpoint(prefix, name)
    if gfile.isdir(name):
        if prefix := checkpoint_in(name):
            return _open_checkpoint(prefix, name)
        if gfile.exists(os.path.join(name, hugging_face.CONFIG_FILE)):
            return _open_hugging_face(name, name)
        if others := checkpoints.prefixes_in(name):
            raise InputError(f"{name} holds several checkpoints. Name one: {listing(others, 5)}.")
        raise InputError(f"{name} holds neither a checkpoint nor a Hugging Face model.")
    if gfile.exists(name):
        folder = os.path.dirname(name) or "."
        raise InputError(f"{name} is not a checkpoint. To use the model beside it, name {folder}.")
    if hugging_face.is_hub_name(name):
        return _open_hugging_face(hugging_face.download(name), name)
    nearby = checkpoints.prefixes_in(os.path.dirname(name) or ".")
    hint = f" That folder holds {listing(nearby, 5)}." if nearby else ""
    raise InputError(f"{name}: no such checkpoint or model folder.{hint}")


def checkpoint_in(folder: str) -> str | None:
    """A folder's model: the finished one, else its run's newest checkpoint, else its only one."""
    card = ModelCard.read(folder)
    finished = checkpoints.as_prefix(os.path.join(folder, WEIGHTS_PREFIX))
    newest = checkpoints.newest_in(folder)
    is_finished = card is not None and card.global_step is not None
    prefix = (finished or newest) if is_finished else (newest or finished)
    others = checkpoints.prefixes_in(folder)
    return prefix or (others[0] if len(others) == 1 else None)


def stored_beside(folder: str) -> tuple[dict[str, Any] | None, Vocabulary | None]:
    """The contents of a folder's bert_config.json and vocab.txt, where it has them."""
    config_file = os.path.join(folder, CONFIG_FILE)
    return read_json(config_file) if gfile.exists(config_file) else None, _vocabulary_in(folder)


def _open_checkpoint(prefix: str, name: str) -> Source:
    folder = os.path.dirname(prefix)
    card = ModelCard.read(folder) or ModelCard()
    return Source(name, folder, Checkpoint(prefix), *stored_beside(folder), card)


def _open_hugging_face(folder: str, name: str) -> Source:
    settings = hugging_face.read_settings(folder, name)
    card = hugging_face.read_card(folder)
    vocabulary = _vocabulary_in(folder)
    if vocabulary is None and (tokens := hugging_face.read_tokens(folder)):
        vocabulary = Vocabulary(tokens, f"the vocabulary of {name}")
    weights = hugging_face.SafetensorsWeights(folder, name, card.head)
    return Source(name, folder, weights, settings, vocabulary, card)


def _vocabulary_in(folder: str) -> Vocabulary | None:
    path = os.path.join(folder, VOCAB_FILE)
    return Vocabulary.from_file(path) if gfile.exists(path) else None
