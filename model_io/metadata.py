"""`bertkit.json`: what a model folder knows beyond the original's three files."""

import dataclasses
import math
import os
from typing import Any, Self, TypedDict

from core import filesystem
from core.errors import InputError
from core.files import write_json
from core.json_text import read_json
from data.tokenization.rules import PLAIN, NormalizerConfig
from modeling.sentence_settings import SentenceSettings

METADATA_FILE = "bertkit.json"
CONFIG_FILE = "bert_config.json"
VOCAB_FILE = "vocab.txt"
WEIGHTS_PREFIX = "bert_model.ckpt"

# `scope_scaling` takes the logarithm of no lower probability.
LEAST_PROBABILITY = 1e-30

# In bert_config.json, where the model would be misread without its bertkit.json.
NEEDS_METADATA = "needs_bertkit_json"

# Version 1 has no tokenizer_rules, sentence or thresholds, and no relative of BERT.
FORMAT_VERSION = 2
# Only for a model that abstains, since an earlier bertkit would give every text a label.
_ABSTAINING_VERSION = 3
_STORED_TYPES: dict[str, Any] = {
    "do_lower_case": bool,
    "head": str,
    "task": str,
    "labels": list,
    "input_settings": dict,
    "head_settings": dict,
    "global_step": int,
    "run": dict,
    "made_with": dict,
    "tokenizer_rules": dict,
    "sentence": dict,
    "rank_activation": str,
    "thresholds": list,
}


class ClassifierSettings(TypedDict, total=False):
    long_text: str
    label_separator: str | None
    # The fields of a ColumnNames.
    columns: dict[str, Any]
    eval_fraction: float
    # The fingerprint of the rows that were held out.
    held_out: str
    out_of_scope_label: str
    min_confidence: float
    # The scale and shift that give the probability that a text is in scope.
    scope_scaling: list[float]


class TaggerSettings(TypedDict, total=False):
    document_context: bool
    tag_scheme: str | None
    tag_names: str
    tag_units: str | None
    # Whether an entity may run across a blank line, or down a list.
    multiline_entities: bool


class AnswererSettings(TypedDict, total=False):
    doc_stride: int
    max_query_length: int
    version_2_with_negative: bool
    n_best_size: int
    max_answer_length: int
    null_score_diff_threshold: float


class InputSettings(ClassifierSettings, TaggerSettings, AnswererSettings, total=False):
    """What shaped a model's input, mostly under the flags' names. It has those of its task."""

    max_seq_length: int
    missing_labels: str


class HeadSettings(TypedDict, total=False):
    """The arguments of a model's network, which also say how its outputs are read."""

    multi_label: bool
    several_values: bool
    target_mean: float
    target_deviation: float
    bilstm_layers: int
    bilstm_size: int | None
    feature_layers: list[int]
    feature_mix: str
    has_rtl_encoder: bool


@dataclasses.dataclass(frozen=True)
class ModelMetadata:
    """A model's settings. None stands for "not known", as with the original's checkpoints."""

    do_lower_case: bool | None = None
    head: str | None = None
    task: str | None = None
    # In the order of the head's outputs. A regression has none.
    labels: tuple[str, ...] | None = None
    input_settings: InputSettings = dataclasses.field(default_factory=InputSettings)
    head_settings: HeadSettings = dataclasses.field(default_factory=HeadSettings)
    # The step of bert_model.ckpt. None while the run is unfinished.
    global_step: int | None = None
    # What the run started from and learned from, to tell it from another run.
    run: dict[str, Any] | None = None
    # To notice an edit of the vocabulary or the config.
    made_with: dict[str, Any] | None = None
    tokenizer_rules: NormalizerConfig = PLAIN
    # For a model that was trained to make one vector of a text.
    sentence: SentenceSettings | None = None
    # What turns a cross-encoder's logit into the score that `rank` gives.
    rank_activation: str | None = None
    # With several labels a row: the probability above which each applies, if not one half.
    thresholds: tuple[float, ...] | None = None

    @classmethod
    def read(cls, folder: str) -> Self | None:
        path = os.path.join(folder, METADATA_FILE)
        if not filesystem.exists(path):
            return None
        stored = read_json(path)
        version = stored.pop("format_version", None)
        if version not in (1, FORMAT_VERSION, _ABSTAINING_VERSION):
            raise InputError(
                f"{path} has format version {version}, and this bertkit reads versions up to "
                f"{_ABSTAINING_VERSION}. Upgrade bertkit."
            )
        known = {key: stored[key] for key in _STORED_TYPES if stored.get(key) is not None}
        for key, value in known.items():
            try:
                known[key] = _field(key, value)
            except (KeyError, TypeError) as error:
                raise InputError(
                    f"{path}: {key} cannot be {value!r:.60}. Put the file back as it was written."
                ) from error
        return cls(**known)

    @property
    def min_confidence(self) -> float | None:
        """The confidence below which a classifier gives no label."""
        return self.input_settings.get("min_confidence")

    @property
    def scope_scaling(self) -> list[float] | None:
        return self.input_settings.get("scope_scaling")

    def with_settings(self, settings: InputSettings) -> Self:
        return dataclasses.replace(self, input_settings=self.input_settings | settings)

    def write(self, folder: str) -> None:
        version = _ABSTAINING_VERSION if self.min_confidence else FORMAT_VERSION
        stored = {"format_version": version, **dataclasses.asdict(self)}
        rules = self.tokenizer_rules
        stored["tokenizer_rules"] = None if rules == PLAIN else rules.to_dict()
        write_json(os.path.join(folder, METADATA_FILE), stored)


def _field(name: str, stored: Any) -> Any:
    if not isinstance(stored, _STORED_TYPES[name]):
        raise TypeError(name)
    if name == "tokenizer_rules":
        return NormalizerConfig.from_dict(stored)
    if name == "sentence":
        return SentenceSettings.from_dict(stored)
    if name == "thresholds" and not all(0 <= each <= 1 for each in stored):
        raise TypeError(name)
    if name == "input_settings":
        has_scaling = len(list(filter(math.isfinite, stored.get("scope_scaling", [0, 0])))) == 2
        if not (has_scaling and 0 <= stored.get("min_confidence", 0) <= 1):
            raise TypeError(name)
    return tuple(stored) if isinstance(stored, list) else stored
