"""The original's checkpoints: TensorFlow bundles of named tensors."""

import contextlib
import ntpath
import os
import re
import shutil
import tempfile
import weakref
from collections.abc import Iterator, Mapping
from typing import Protocol

import numpy as np

from core import filesystem
from core.errors import InputError, cause_of, listing
from core.files import fingerprint_of_file, write_lines
from core.process_settings import import_tensorflow
from core.text import read_lines
from modeling.types import Tensor, Variable

STATE_FILE = "checkpoint"
WORD_EMBEDDINGS = "bert/embeddings/word_embeddings"
POSITIONS = "bert/embeddings/position_embeddings"
SEGMENTS = "bert/embeddings/token_type_embeddings"

_FILE_SUFFIX = re.compile(r"\.(index|meta|data-\d+-of-\d+)$")
_STATE_LINE = re.compile(r'model_checkpoint_path:\s*"(.*)"')


class Weights(Protocol):
    """Stored tensors under the original's names, read one at a time to spare memory."""

    @property
    def shapes(self) -> Mapping[str, tuple[int, ...]]: ...

    def read(self, name: str) -> np.ndarray: ...

    def fingerprint(self) -> str:
        """Returns a hash that changes with any weight, and not with the files' place."""

    def old_fingerprint(self) -> str:
        """Returns the hash that version 0.1 stored, which misses matrices in safetensors."""


class DamagedCheckpointError(InputError):
    """The files of a checkpoint are there, but cannot be read."""


class Checkpoint:
    def __init__(self, prefix: str) -> None:
        import_tensorflow()
        import tensorflow as tf

        self.prefix = prefix
        with self._naming_damage():
            self._reader = tf.compat.v1.train.NewCheckpointReader(self._plain_prefix())
        self.shapes: Mapping[str, tuple[int, ...]] = {
            name: tuple(shape) for name, shape in self._reader.get_variable_to_shape_map().items()
        }

    def read(self, name: str) -> np.ndarray:
        with self._naming_damage():
            return np.asarray(self._reader.get_tensor(name))

    def fingerprint(self) -> str:
        return fingerprint_of_file(f"{self.prefix}.index")  # It holds every tensor's checksum.

    old_fingerprint = fingerprint

    def _plain_prefix(self) -> str:
        """Links the files under a name without glob characters, if TensorFlow needs one."""
        if filesystem.is_plain(self.prefix):
            return self.prefix
        folder = tempfile.mkdtemp()
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        plain = os.path.join(folder, "checkpoint")
        for suffix in _suffixes(self.prefix):
            if not filesystem.link(self.prefix + suffix, plain + suffix):
                filesystem.copy(self.prefix + suffix, plain + suffix)
        return plain

    @contextlib.contextmanager
    def _naming_damage(self) -> Iterator[None]:
        try:
            with filesystem.tensorflow_files():
                yield
        except (OSError, RuntimeError, ValueError, IndexError) as error:
            cause = str(error).strip().splitlines()[0]
            message = f"the checkpoint {self.prefix} is damaged: {cause}"
            raise DamagedCheckpointError(message) from error


def as_prefix(path: str) -> str | None:
    """Returns the checkpoint that `path` names, be it the prefix or one of its files."""
    prefixes = (path, _FILE_SUFFIX.sub("", path))
    return next((prefix for prefix in prefixes if filesystem.exists(f"{prefix}.index")), None)


def prefixes_in(folder: str) -> list[str]:
    names = filesystem.listdir(folder) if filesystem.isdir(folder) else []
    return sorted(
        os.path.join(folder, name.removesuffix(".index"))
        for name in names
        if name.endswith(".index") and not name.startswith(".")
    )


def newest_in(folder: str) -> str | None:
    """Returns the checkpoint that the folder's `checkpoint` file points to."""
    state_file = os.path.join(folder, STATE_FILE)
    if not filesystem.isfile(state_file):
        return None
    for line in read_lines(state_file):
        if match := _STATE_LINE.match(line):
            # The original may store a full path, also one of Windows, and it goes stale.
            return as_prefix(os.path.join(folder, ntpath.basename(match[1])))
    return None


def write_state(folder: str, prefixes: list[str]) -> None:
    """Writes the `checkpoint` file for checkpoints listed oldest first."""
    names = [os.path.basename(prefix) for prefix in prefixes]
    lines = [f'model_checkpoint_path: "{names[-1]}"']
    lines += [f'all_model_checkpoint_paths: "{name}"' for name in names]
    write_lines(os.path.join(folder, STATE_FILE), lines)


def copied_to_host(variables: Mapping[str, Variable]) -> dict[str, Tensor]:
    import tensorflow as tf

    with tf.device("CPU:0"):
        return {name: tf.identity(tf.convert_to_tensor(each)) for name, each in variables.items()}


def save(prefix: str, tensors: Mapping[str, Tensor]) -> None:
    """Writes a checkpoint. Its index appears last, so one that has an index is whole."""
    import tensorflow as tf

    folder, name = os.path.split(prefix)
    temporary = os.path.join(folder, f".{name}.partial")
    try:
        with filesystem.tensorflow_files(), tf.device("CPU:0"):
            tf.raw_ops.SaveV2(
                prefix=os.fsencode(temporary),
                tensor_names=list(tensors),
                shape_and_slices=[""] * len(tensors),
                tensors=[tf.convert_to_tensor(tensor) for tensor in tensors.values()],
            )
        remove(prefix)
        for suffix in (".data-00000-of-00001", ".index"):
            filesystem.rename(temporary + suffix, prefix + suffix)
    except OSError as error:
        cause = cause_of(error).split("}} ")[-1].split(" [Op:")[0]
        raise InputError(f"cannot write the checkpoint {prefix}: {cause}") from error
    finally:
        remove_partial_files(folder)


def remove(prefix: str) -> None:
    for suffix in sorted(_suffixes(prefix), key=lambda suffix: suffix != ".index"):
        filesystem.remove(prefix + suffix)


def _suffixes(prefix: str) -> list[str]:
    """Lists what follows the prefix in the name of each of a checkpoint's files."""
    folder, name = os.path.split(prefix)
    files = (file for file in filesystem.listdir(folder or ".") if file.startswith(name))
    return [file[len(name) :] for file in files if _FILE_SUFFIX.fullmatch(file, len(name))]


def remove_partial_files(folder: str) -> None:
    """Clears what a failed or killed save left behind."""
    for file in filesystem.listdir(folder or "."):
        if re.match(r"\..+\.partial\.(index|data-)", file, re.DOTALL):
            filesystem.remove(os.path.join(folder, file))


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
