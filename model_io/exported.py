"""What an ONNX export's folder holds, so that bertkit can open it as it opens a model."""

import math
import os
from collections.abc import Mapping

import numpy as np

from core import filesystem
from core.errors import InputError
from core.files import fingerprint_of_items, write_json
from core.json_text import read_json
from model_io.checkpoints import Weights
from model_io.metadata import CONFIG_FILE, METADATA_FILE

MODEL_FILE = "model.onnx"
# From the last layer's vectors to logits over the vocabulary, for a model that fills masks.
WORDS_FILE = "words.onnx"
SOURCE_FILE = "source_weights.json"

INPUT_NAMES = ("input_ids", "input_mask", "segment_ids")
SENTENCE_OUTPUT = "sentence_embedding"


def is_export(folder: str) -> bool:
    folder = os.path.expanduser(folder)
    return all(filesystem.isfile(os.path.join(folder, name)) for name in (MODEL_FILE, CONFIG_FILE))


def model_megabytes(folder: str) -> float:
    """Returns the size of the ONNX file, with the weights that lie beside a large one."""
    names = (name for name in filesystem.listdir(folder) if name.startswith(MODEL_FILE))
    return sum(filesystem.size(os.path.join(folder, name)) for name in names) / 1e6


def describe_weights(
    folder: str, weights: Weights, names: list[str], quantization: str | None
) -> None:
    """Writes the shapes, and a fingerprint that tells each way of quantizing from the others."""
    description = {
        "fingerprint": fingerprint_of_items([weights.fingerprint(), quantization]),
        "int8": quantization is not None,
        "shapes": {name: weights.shapes[name] for name in sorted(names)},
    }
    write_json(os.path.join(folder, SOURCE_FILE), description, indent=None)


class ExportedWeights:
    """The shapes of an export's weights, which tell its head. Only ONNX Runtime reads values."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        for name in (SOURCE_FILE, METADATA_FILE):
            if not filesystem.exists(os.path.join(folder, name)):
                raise InputError(
                    f"the ONNX export {folder} has no {name}, which earlier versions did not "
                    "write.\nExport its model again: bertkit export --format=onnx --model=... "
                    "--output_dir=..."
                )
        path = os.path.join(folder, SOURCE_FILE)
        stored = read_json(path)
        try:
            self._fingerprint, self.is_quantized = str(stored["fingerprint"]), bool(stored["int8"])
            self.shapes: Mapping[str, tuple[int, ...]] = {
                name: tuple(map(math.trunc, shape)) for name, shape in stored["shapes"].items()
            }
        except (KeyError, TypeError, AttributeError, ValueError, OverflowError) as error:
            raise InputError(f"{path} is damaged. Export the model again.") from error

    def read(self, name: str) -> np.ndarray:
        raise InputError(
            f"{self._folder} is an ONNX export, which can be run and scored, but not trained or "
            "converted. Name the model that it was made from."
        )

    def fingerprint(self) -> str:
        return self._fingerprint

    old_fingerprint = fingerprint
