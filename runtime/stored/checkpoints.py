"""The original's checkpoints: TensorFlow bundles of named tensors."""

import os
import re
from collections.abc import Mapping
from typing import Protocol

import numpy as np
import tensorflow as tf

from core.errors import InputError
from core.files import fingerprint, gfile, read_chunks, write_lines
from core.text import read_lines
from modeling.types import Tensor

STATE_FILE = "checkpoint"

_FILE_SUFFIX = re.compile(r"\.(index|meta|data-\d+-of-\d+)$")
_STATE_LINE = re.compile(r'model_checkpoint_path:\s*"(.*)"')


class Weights(Protocol):
    """Stored tensors under the original's names, read one at a time to spare memory."""

    shapes: Mapping[str, tuple[int, ...]]

    def read(self, name: str) -> np.ndarray: ...

    def fingerprint(self) -> str:
        """The same for the same weights, wherever they are kept."""


class DamagedCheckpointError(InputError):
    """The files of a checkpoint are there, but cannot be read."""


class Checkpoint:
    def __init__(self, prefix: str) -> None:
        self.prefix = prefix
        try:
            self._reader = tf.compat.v1.train.NewCheckpointReader(prefix)
        except (tf.errors.OpError, RuntimeError, ValueError, IndexError) as error:
            raise self._damaged(error) from error
        self.shapes: Mapping[str, tuple[int, ...]] = {
            name: tuple(shape) for name, shape in self._reader.get_variable_to_shape_map().items()
        }

    def read(self, name: str) -> np.ndarray:
        try:
            return np.asarray(self._reader.get_tensor(name))
        except (tf.errors.OpError, RuntimeError, IndexError) as error:
            raise self._damaged(error) from error

    def fingerprint(self) -> str:
        return fingerprint(read_chunks(f"{self.prefix}.index"))  # It holds every tensor's checksum.

    def _damaged(self, error: Exception) -> InputError:
        cause = str(error).strip().splitlines()[0]
        return DamagedCheckpointError(f"the checkpoint {self.prefix} is damaged: {cause}")


def as_prefix(path: str) -> str | None:
    """The checkpoint that `path` names, be it the prefix or one of its files."""
    prefixes = (path, _FILE_SUFFIX.sub("", path))
    return next((prefix for prefix in prefixes if gfile.exists(f"{prefix}.index")), None)


def prefixes_in(folder: str) -> list[str]:
    names = gfile.listdir(folder) if gfile.isdir(folder) else []
    return sorted(
        os.path.join(folder, name.removesuffix(".index"))
        for name in names
        if name.endswith(".index") and not name.startswith(".")
    )


def newest_in(folder: str) -> str | None:
    """The checkpoint that the folder's `checkpoint` file points to."""
    state_file = os.path.join(folder, STATE_FILE)
    if not gfile.exists(state_file) or gfile.isdir(state_file):
        return None
    for line in read_lines(state_file):
        if match := _STATE_LINE.match(line):
            # The original may store a full path, which goes stale when the folder moves.
            return as_prefix(os.path.join(folder, os.path.basename(match[1])))
    return None


def write_state(folder: str, prefixes: list[str]) -> None:
    """Writes the `checkpoint` file for checkpoints listed oldest first."""
    names = [os.path.basename(prefix) for prefix in prefixes]
    lines = [f'model_checkpoint_path: "{names[-1]}"']
    lines += [f'all_model_checkpoint_paths: "{name}"' for name in names]
    write_lines(os.path.join(folder, STATE_FILE), lines)


def save(prefix: str, tensors: Mapping[str, Tensor]) -> None:
    """Writes a checkpoint. Its index appears last, so one that has an index is whole."""
    folder, name = os.path.split(prefix)
    temporary = os.path.join(folder, f".{name}.partial")
    try:
        with tf.device("CPU:0"):
            tf.raw_ops.SaveV2(
                prefix=temporary,
                tensor_names=list(tensors),
                shape_and_slices=[""] * len(tensors),
                tensors=[tf.convert_to_tensor(tensor) for tensor in tensors.values()],
            )
        remove(prefix)
        for suffix in (".data-00000-of-00001", ".index"):
            gfile.rename(temporary + suffix, prefix + suffix, overwrite=True)
    except tf.errors.OpError as error:
        cause = error.message.split("}} ")[-1].split(" [Op:")[0]
        raise InputError(f"cannot write the checkpoint {prefix}: {cause}") from error
    finally:
        remove_partial_files(folder)


def remove(prefix: str) -> None:
    folder, name = os.path.split(prefix)
    files = [file for file in gfile.listdir(folder or ".") if _FILE_SUFFIX.sub("", file) == name]
    for file in sorted(files, key=lambda file: not file.endswith(".index")):
        gfile.remove(os.path.join(folder, file))


def remove_partial_files(folder: str) -> None:
    """Clears what a failed or killed save left behind."""
    for file in gfile.listdir(folder or "."):
        if re.match(r"\..+\.partial\.(index|data-)", file):
            gfile.remove(os.path.join(folder, file))
