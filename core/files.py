"""Finding and writing files. All go through `tf.io.gfile`, so bucket paths work too."""

import contextlib
import hashlib
import json
import os
import tempfile
from collections.abc import Iterable, Iterator
from typing import Any

import tensorflow as tf

from core.comma_lists import split_list
from core.errors import InputError

gfile = tf.io.gfile

_CHUNK_BYTES = 1 << 20


def require_file(path: str) -> str:
    if not gfile.exists(path):
        raise InputError(f"{path}: no such file.")
    if gfile.isdir(path):
        raise InputError(f"{path} is a folder, where a file is needed.")
    return path


def split_commas(paths: str) -> list[str]:
    """The paths in a comma list. An existing path is one path, whatever its name holds."""
    if gfile.exists(paths):
        return [paths]
    return list(map(os.path.expanduser, split_list(paths)))


def expand_globs(patterns: str, flag: str, enters_folders: bool = False) -> list[str]:
    """The files that a comma list of patterns matches, each pattern's in sorted order.

    With `enters_folders`, a folder stands for all the files below it that are not hidden.
    """
    paths = []
    for pattern in split_commas(patterns) or [patterns]:
        if gfile.exists(pattern) and not enters_folders:
            require_file(pattern)
        try:
            matches = [pattern] if gfile.exists(pattern) else sorted(gfile.glob(pattern))
        except tf.errors.NotFoundError:
            matches = []
        files: list[str] = []
        for path in matches:
            files += [path] if not gfile.isdir(path) else _files_in(path) if enters_folders else []
        if not files:
            raise InputError(f"--{flag}: no file matches {pattern!r}.")
        paths += files
    return paths


def _files_in(folder: str) -> list[str]:
    found = (os.path.join(top, name) for top, _, names in gfile.walk(folder) for name in names)
    return sorted(path for path in found if "/." not in "/" + path.removeprefix(folder))


def read_chunks(path: str) -> Iterator[bytes]:
    with gfile.GFile(require_file(path), "rb") as file:
        while chunk := file.read(_CHUNK_BYTES):
            yield chunk


def fingerprint(chunks: Iterable[bytes]) -> str:
    """A short name for some content, to tell later whether it is the same."""
    digest = hashlib.sha256()
    for chunk in chunks:
        digest.update(chunk)
    return digest.hexdigest()[:16]


def fingerprint_of_items(items: Iterable[object]) -> str:
    """The fingerprint of some strings and numbers, or of tuples and lists of them."""
    return fingerprint(json.dumps(item).encode() for item in items)


def make_folder(path: str) -> None:
    if gfile.exists(path) and not gfile.isdir(path):
        raise InputError(f"{path} is a file, where a folder is needed.")
    try:
        gfile.makedirs(path)
    except tf.errors.OpError as error:
        raise InputError(f"cannot create the folder {path}: {error.message}") from error


def check_output_file(path: str, inputs: Iterable[str], flag: str = "output_file") -> None:
    """Fails now, not after the work, if `path` cannot or must not be written."""
    if gfile.isdir(path) or not os.path.basename(path):
        raise InputError(f"--{flag}: {path} is a folder. Name a file.")
    if os.path.realpath(path) in map(os.path.realpath, inputs):
        raise InputError(f"--{flag}: {path} is also an input, and would be overwritten.")
    make_folder(os.path.dirname(path) or ".")


@contextlib.contextmanager
def replacing(path: str) -> Iterator[str]:
    """Yields a temporary path that becomes `path` only if the block succeeds."""
    folder, name = os.path.split(path)
    # The leading dot keeps a leftover out of patterns such as `train-*`.
    temporary = os.path.join(folder, f".{name}.partial")
    try:
        yield temporary
        gfile.rename(temporary, path, overwrite=True)
    except tf.errors.OpError as error:
        raise InputError(f"cannot write {path}: {error.message}") from error
    finally:
        if gfile.exists(temporary):
            gfile.remove(temporary)


@contextlib.contextmanager
def new_folder(path: str) -> Iterator[str]:
    """Yields a local folder, whose files appear under `path` only if the block succeeds."""
    is_there = gfile.exists(path)
    # A folder that is there may be a mount point or a link, so it is filled and not replaced.
    parent, name = (path, "") if is_there else os.path.split(path.rstrip("/"))
    partial = os.path.join(parent, f".{name}.partial")
    if is_there and (not gfile.isdir(path) or set(gfile.listdir(path)) - {"..partial"}):
        raise InputError(f"--output_dir: {path} is not empty. Name a new folder.")
    if gfile.exists(partial):
        gfile.rmtree(partial)
    make_folder(partial)
    try:
        if "://" in path:
            with tempfile.TemporaryDirectory() as local:
                yield local
                _copy_folder(local, partial)
        else:
            yield partial
        for entry in gfile.listdir(partial) if is_there else ():
            gfile.rename(os.path.join(partial, entry), os.path.join(path, entry))
        if not is_there:
            gfile.rename(partial, os.path.join(parent, name))
    except (tf.errors.ResourceExhaustedError, tf.errors.PermissionDeniedError, OSError) as error:
        raise InputError(f"cannot write {path}: {error}") from error
    finally:
        if gfile.exists(partial):
            gfile.rmtree(partial)


def _copy_folder(source: str, target: str) -> None:
    for folder, _, names in os.walk(source):
        gfile.makedirs(target + folder.removeprefix(source))
        for file in (os.path.join(folder, name) for name in names):
            gfile.copy(file, target + file.removeprefix(source))


def write_bytes(path: str, chunks: Iterable[bytes]) -> None:
    with replacing(path) as temporary, gfile.GFile(temporary, "wb") as file:
        file.write(b"")  # GFile creates the file at the first write.
        for chunk in chunks:
            file.write(chunk)


def write_lines(path: str, lines: Iterable[str]) -> None:
    write_bytes(path, (f"{line}\n".encode() for line in lines))


def write_json(path: str, value: Any, indent: int | None = 2) -> None:
    write_lines(path, [json.dumps(value, indent=indent)])
