"""The files that `--output_file` names. A comma may divide two names, or belong to one."""

import os
import re

from core import filesystem
from core.comma_lists import join_list, split_off_quoted
from core.errors import InputError, listing
from core.files import split_commas

_ENDING = re.compile(r"\.[^\W\d]")
# A record's length comes first, and with two checksums it takes this much.
_LENGTH_BYTES, _FRAME_BYTES = 8, 16


def output_names(output_file: str) -> list[str]:
    """Several files, or one name that may hold a `*`."""
    is_quoted = split_off_quoted(output_file) is not None
    may_be_list = is_quoted or "," in output_file or "\n" in output_file
    paths = split_commas(output_file) if may_be_list else [output_file]
    if len(paths) > 1 and not is_quoted and (doubt := _doubt_about_list(output_file, paths)):
        raise InputError(
            f"--output_file could name one file or {len(paths)} ({listing(map(repr, paths), 3)}): "
            f"{doubt}.\nPut each name in double quotes. For one file: "
            f"--output_file='{join_list([output_file])}'"
        )
    if len(set(map(os.path.realpath, paths))) < len(paths):
        raise InputError("--output_file names a file twice.")
    for folder, name in map(os.path.split, paths):
        if "*" in folder and not filesystem.isdir(folder):
            raise InputError("--output_file: the * belongs in the file's name, not its folder's.")
        if name.count("*") > 1 or ("*" in name and len(paths) > 1):
            raise InputError("--output_file takes one name with one *, or a list without any.")
    return paths


def _doubt_about_list(explicit: str, paths: list[str]) -> str | None:
    for path in paths:
        if filesystem.isfile(path) and not _holds_records(path):
            return f"{path} holds no records, and would be overwritten"
    bare = [path for path in paths if not _ENDING.search(os.path.basename(path))]
    if bare and (len(bare) < len(paths) or ", " in explicit):
        return f"{bare[0]!r} has no ending such as .tfrecord"
    return None


def _holds_records(path: str) -> bool:
    """A small corpus leaves some of many files empty."""
    with filesystem.opened(path, "rb") as file:
        start = file.read(_LENGTH_BYTES)
    return not start or int.from_bytes(start, "little") + _FRAME_BYTES <= filesystem.size(path)
