"""Keeping outputs as private as the files that a command has read, since they may quote them."""

import contextlib
import contextvars
import os
import pathlib
import stat
from collections.abc import Iterator

from core import filesystem

# The mode and the group of each file read that not everyone may read. None: nothing is restricted.
Sources = set[tuple[int, int]] | None

private_sources = contextvars.ContextVar[Sources]("private_sources", default=None)


@contextlib.contextmanager
def restricted_by(sources: Sources) -> Iterator[None]:
    """Within it, files that are read join `sources`, and files that are written follow them."""
    token = private_sources.set(sources)
    try:
        yield
    finally:
        private_sources.reset(token)


def note_source(path: str) -> None:
    sources = private_sources.get()
    if sources is not None and not filesystem.is_remote(path):
        status = os.stat(path)
        if not status.st_mode & stat.S_IROTH:
            sources.add((status.st_mode, status.st_gid))


def restrict(path: str) -> None:
    """Takes from the file each permission that a private source withholds. It may create it."""
    if filesystem.is_remote(path):
        return
    for mode, group in private_sources.get() or ():
        if not os.path.exists(path):
            pathlib.Path(path).touch(0o600 | mode & 0o060)
        status = os.stat(path)
        for_group = mode & 0o060 if status.st_gid == group else 0
        os.chmod(path, status.st_mode & (0o600 | for_group))
