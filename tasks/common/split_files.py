"""Finding a task's train, dev and test files: by their flags, or in --data_dir."""

import os
from collections.abc import Sequence

from core import filesystem
from core.errors import InputError, listing
from core.files import expand_globs
from tasks.common.options import SplitFileOptions

TABLE_NAMES = ("{}.csv", "{}.tsv", "{}.jsonl", "{}.parquet", "{}.xlsx", "{}.xls", "{}.ods")

_STEMS = {
    "train_file": ("train",),
    "eval_file": ("dev", "valid", "val", "validation", "testa"),
    "predict_file": ("test", "testb"),
}


def find_files(options: SplitFileOptions, flag: str, patterns: Sequence[str]) -> list[str]:
    """The flag's files, else the first in --data_dir that fits a pattern such as "{}.txt"."""
    if paths := optional_files(options, flag, patterns):
        return paths
    names = listing(_names(flag, patterns), 5)
    raise InputError(f"{options.data_dir} holds none of {names}. Name the file with --{flag}.")


def optional_files(options: SplitFileOptions, flag: str, patterns: Sequence[str]) -> list[str]:
    if named := getattr(options, flag):
        return expand_globs(named, flag)
    if not options.data_dir:
        return []
    if not filesystem.isdir(options.data_dir):
        raise InputError(f"--data_dir: {options.data_dir} is not a folder.")
    names = [name + suffix for suffix in ("", ".gz") for name in _names(flag, patterns)]
    paths = [os.path.join(options.data_dir, name) for name in names]
    return [path for path in paths if filesystem.isfile(path)][:1]


def _names(flag: str, patterns: Sequence[str]) -> list[str]:
    return [pattern.format(stem) for pattern in patterns for stem in _STEMS[flag]]


def find_file(options: SplitFileOptions, flag: str, patterns: Sequence[str]) -> str:
    path, *others = find_files(options, flag, patterns)
    if others:
        raise InputError(f"--{flag} takes one file, and {len(others) + 1} were named.")
    return path
