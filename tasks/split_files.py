"""Finding a task's train, dev and test files: by their flags, or in --data_dir."""

import os
from collections.abc import Sequence

from data.errors import InputError, listing
from data.files import expand_globs, gfile
from options.fine_tuning import SplitFileOptions

_STEMS = {
    "train_file": ("train",),
    "eval_file": ("dev", "valid", "val", "validation", "testa"),
    "predict_file": ("test", "testb"),
}


def find_files(options: SplitFileOptions, flag: str, patterns: Sequence[str]) -> list[str]:
    """The flag's files, else the first in --data_dir that fits a pattern such as "{}.txt"."""
    if named := getattr(options, flag):
        return expand_globs(named, flag)
    folder = options.data_dir or ""
    if not gfile.isdir(folder):
        raise InputError(f"--data_dir: {folder} is not a folder.")
    names = [pattern.format(stem) for pattern in patterns for stem in _STEMS[flag]]
    for name in names + [f"{name}.gz" for name in names]:
        if gfile.exists(path := os.path.join(folder, name)) and not gfile.isdir(path):
            return [path]
    raise InputError(f"{folder} holds none of {listing(names, 5)}. Name the file with --{flag}.")


def find_file(options: SplitFileOptions, flag: str, patterns: Sequence[str]) -> str:
    path, *others = find_files(options, flag, patterns)
    if others:
        raise InputError(f"--{flag} takes one file, and {len(others) + 1} were named.")
    return path
