"""Finding a task's train, dev and test files: by their flags, or in --data_dir."""

import collections
import os
import re
from collections.abc import Sequence

from core import filesystem
from core.errors import InputError, listing
from core.files import expand_globs
from tasks.common.options import SplitFileOptions

# In the order of preference. The last may be a folder with a folder for each label.
_PATTERNS = (
    *("{}.csv", "{}.tsv", "{}.jsonl", "{}.parquet", "{}.xlsx", "{}.xls", "{}.ods", "{}.json"),
    *("{}.txt", "eng.{}", "{}.conll", "{}.conllu", "{}.bio", "{}"),
)
_STEMS = {
    "train_file": ("train",),
    "eval_file": ("dev", "valid", "val", "validation", "testa"),
    "predict_file": ("test", "testb"),
}
# As in SQuAD's train-v1.1.json, and Hugging Face's train-00000-of-00002.parquet.
_DECORATION = re.compile(r"-v\d\.\d|-\d+-of-\d+(-\w+)?|\.gz$")


def find_split(folder: str, flag: str, preferred: Sequence[str] = ()) -> list[str]:
    """Returns a split's file in the folder, its shards, or nothing.

    `preferred` are patterns, such as "{}.txt", that go before the usual ones.
    """
    by_name = collections.defaultdict(list)
    for entry in sorted(name.rstrip("/") for name in filesystem.listdir(folder)):
        by_name[_DECORATION.sub("", entry)].append(entry)
    names = (pattern.format(stem) for pattern in (*preferred, *_PATTERNS) for stem in _STEMS[flag])
    if (name := next((name for name in names if name in by_name), None)) is None:
        return []
    entries = [name] if name in by_name[name] else by_name[name]
    if len(entries) > 1 and not all("-of-" in entry for entry in entries):
        raise InputError(f"{folder} holds {listing(entries)}. Name one with --{flag}.")
    return [os.path.join(folder, entry) for entry in entries]


def optional_files(
    options: SplitFileOptions, flag: str, preferred: Sequence[str] = ()
) -> list[str]:
    """Returns the files that the flag names, or else those of its split in --data_dir."""
    if named := getattr(options, flag):
        return [named] if filesystem.isdir(named) else expand_globs(named, flag)
    if not options.data_dir:
        return []
    if not filesystem.isdir(options.data_dir):
        raise InputError(f"--data_dir: {options.data_dir} is not a folder.")
    return find_split(options.data_dir, flag, preferred)


def find_files(options: SplitFileOptions, flag: str, preferred: Sequence[str] = ()) -> list[str]:
    if paths := optional_files(options, flag, preferred):
        return paths
    names = " or ".join(f"{stem}.*" for stem in _STEMS[flag])
    raise InputError(f"{options.data_dir} holds no {names}. Name the file with --{flag}.")


def find_file(options: SplitFileOptions, flag: str, preferred: Sequence[str] = ()) -> str:
    path, *others = find_files(options, flag, preferred)
    if others:
        raise InputError(f"--{flag} takes one file, and {len(others) + 1} were named.")
    return path
