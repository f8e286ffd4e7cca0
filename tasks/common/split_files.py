"""Finding a task's train, dev and test files: by their flags, or in --data_dir."""

import os
import re
from collections.abc import Sequence

from core import filesystem
from core.errors import InputError, listing
from core.files import expand_globs
from tasks.common.options import SplitFileOptions

TABLE_NAMES = ("{}.csv", "{}.tsv", "{}.jsonl", "{}.parquet", "{}.xlsx", "{}.xls", "{}.ods")
# Among a task's patterns, it says that a whole folder may stand for a file.
FOLDER_NAME = "{}/"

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
        is_folder = FOLDER_NAME in patterns and filesystem.isdir(named)
        return [named] if is_folder else expand_globs(named, flag)
    if not options.data_dir:
        return []
    if not filesystem.isdir(options.data_dir):
        raise InputError(f"--data_dir: {options.data_dir} is not a folder.")
    names = [name + suffix for suffix in ("", ".gz") for name in _names(flag, patterns)]
    paths = [os.path.join(options.data_dir, name) for name in names]
    found = [path for path in paths if filesystem.isfile(path)]
    found += [path for path in paths if path.endswith("/") and filesystem.isdir(path)]
    if found or "{}.parquet" not in patterns:
        return found[:1]
    return _parquet_shards(options.data_dir, _STEMS[flag])


def _parquet_shards(folder: str, stems: Sequence[str]) -> list[str]:
    """As Hugging Face names them: train-00000-of-00002.parquet."""
    shard = re.compile(rf"({'|'.join(stems)})-\d+-of-\d+(-\w+)?\.parquet")
    names = filter(shard.fullmatch, filesystem.listdir(folder))
    return [os.path.join(folder, name) for name in sorted(names)]


def _names(flag: str, patterns: Sequence[str]) -> list[str]:
    return [pattern.format(stem) for pattern in patterns for stem in _STEMS[flag]]


def find_file(options: SplitFileOptions, flag: str, patterns: Sequence[str]) -> str:
    path, *others = find_files(options, flag, patterns)
    if others:
        raise InputError(f"--{flag} takes one file, and {len(others) + 1} were named.")
    return path
