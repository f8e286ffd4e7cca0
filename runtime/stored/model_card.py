"""`bertkit.json`: what a model folder knows beyond the original's three files."""

import dataclasses
import os
from typing import Any, Self

from core import filesystem
from core.errors import InputError
from core.files import write_json
from core.json_text import read_json

CARD_FILE = "bertkit.json"
CONFIG_FILE = "bert_config.json"
VOCAB_FILE = "vocab.txt"
WEIGHTS_PREFIX = "bert_model.ckpt"

FORMAT_VERSION = 1


@dataclasses.dataclass(frozen=True)
class ModelCard:
    """A model's settings. None stands for "not known", as with the original's checkpoints."""

    do_lower_case: bool | None = None
    head: str | None = None
    task: str | None = None
    # In the order of the head's outputs. A regression has none.
    labels: tuple[str, ...] | None = None
    # The flags that shaped its input, such as max_seq_length.
    input_settings: dict[str, Any] = dataclasses.field(default_factory=dict)
    # How the head's outputs are read, such as multi_label.
    head_settings: dict[str, Any] = dataclasses.field(default_factory=dict)
    # The step of bert_model.ckpt. None while the run is unfinished.
    global_step: int | None = None
    # What the run started from and learned from, to tell it from another run.
    run: dict[str, Any] | None = None

    @classmethod
    def read(cls, folder: str) -> Self | None:
        path = os.path.join(folder, CARD_FILE)
        if not filesystem.exists(path):
            return None
        stored = read_json(path)
        version = stored.pop("format_version", None)
        if version != FORMAT_VERSION:
            raise InputError(
                f"{path} has format version {version}, and this bertkit reads version "
                f"{FORMAT_VERSION}. Upgrade bertkit."
            )
        if stored.get("labels") is not None:
            stored["labels"] = tuple(stored["labels"])
        known = {field.name for field in dataclasses.fields(cls)}
        return cls(**{key: value for key, value in stored.items() if key in known})

    def write(self, folder: str) -> None:
        stored = {"format_version": FORMAT_VERSION, **dataclasses.asdict(self)}
        write_json(os.path.join(folder, CARD_FILE), stored)
