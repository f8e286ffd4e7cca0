"""Local paths through Python, and paths with a scheme, such as gs://, through TensorFlow.

Either way a failure is an OSError, and TensorFlow is imported only for a path that needs it.
"""

import contextlib
import functools
import glob as local_glob
import os
import re
import shutil
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

Result = TypeVar("Result")


def is_remote(path: str) -> bool:
    return "://" in path


def absolute(path: str) -> str:
    return path if is_remote(path) else os.path.join(os.getcwd(), path)


def is_plain(path: str) -> bool:
    """Whether TensorFlow finds a checkpoint there. It takes the path for a pattern, in UTF-8."""
    return not re.search(r"[*?[\\\ud800-\udfff]", path.replace(os.sep, "/"))


def link(target: str, name: str) -> bool:
    """Makes a link, and returns whether it could. Buckets have none, and Windows may forbid it."""
    if is_remote(target):
        return False
    try:
        os.symlink(os.path.realpath(target), name, os.path.isdir(target))
    except OSError:
        return False
    return True


@contextlib.contextmanager
def tensorflow_files() -> Iterator[Any]:
    """Yields `tf.io.gfile`. Within it, TensorFlow's errors become OSErrors."""
    import tensorflow as tf

    try:
        yield tf.io.gfile
    except tf.errors.OpError as error:
        raise OSError(error.message or type(error).__name__) from error


def _either(local: Callable[..., Result], remote: str, **keywords: Any) -> Callable[..., Result]:
    def call(*paths: str) -> Result:
        if not any(map(is_remote, paths)):
            return local(*paths)
        with tensorflow_files() as gfile:
            return getattr(gfile, remote)(*paths, **keywords)

    return call


exists = _either(os.path.exists, "exists")
isdir = _either(os.path.isdir, "isdir")
_entries = _either(os.listdir, "listdir")
glob = _either(functools.partial(local_glob.glob, include_hidden=True), "glob")
walk = _either(functools.partial(os.walk, followlinks=True), "walk")
makedirs = _either(functools.partial(os.makedirs, exist_ok=True), "makedirs")
copy = _either(shutil.copyfile, "copy")
rename = _either(os.replace, "rename", overwrite=True)
remove = _either(os.remove, "remove")
rmtree = _either(shutil.rmtree, "rmtree")


def listdir(path: str) -> list[str]:
    return [name.removesuffix("/") for name in _entries(path)]  # So a bucket ends a folder's.


def isfile(path: str) -> bool:
    return exists(path) and not isdir(path)


def size_and_time(path: str) -> tuple[int, int]:
    """Returns the size, and the last change in nanoseconds, but to the second as gfile has it."""
    if not is_remote(path):
        return os.path.getsize(path), int(os.path.getmtime(path)) * 10**9
    with tensorflow_files() as gfile:
        status = gfile.stat(path)
    return status.length, status.mtime_nsec


def size(path: str) -> int:
    return size_and_time(path)[0]


@contextlib.contextmanager
def opened(path: str, mode: str) -> Iterator[Any]:
    """Opens the file in one of the modes rb, wb and ab."""
    if not is_remote(path):
        with open(path, mode) as file:
            yield file
        return
    with tensorflow_files() as gfile, gfile.GFile(path, mode) as file:
        if mode == "wb":
            file.write(b"")  # GFile creates the file at the first write.
        yield file
