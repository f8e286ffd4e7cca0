"""Where a job's records go, block by block, so that an interrupted job keeps what it finished."""

import contextlib
import itertools
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import tensorflow as tf

from core import files, filesystem, permissions
from core.comma_lists import join_list, split_off_quoted
from core.errors import InputError, listing
from core.json_text import read_json
from data.records.record_files import FRAME_BYTES, read_records

_ENDING = re.compile(r"\.[^\W\d]")


def write_records(paths: Sequence[str], records: Iterable[bytes]) -> None:
    """Deals the records over the files in turn. None has its name until all are whole."""
    with contextlib.ExitStack() as stack:
        temporaries = [os.fsencode(stack.enter_context(files.replacing(path))) for path in paths]
        stack.enter_context(filesystem.tensorflow_files())
        writers = [stack.enter_context(tf.io.TFRecordWriter(path)) for path in temporaries]
        for record, writer in zip(records, itertools.cycle(writers)):
            writer.write(record)


class Shards:
    """With a `*` in its name, each block's shard is output. Else shards are hidden, then dealt."""

    def __init__(self, output_file: str, machine: int, inputs: Sequence[str]) -> None:
        paths = output_names(output_file)
        for path in paths:
            files.check_output_file(path, inputs)
        folder, name = os.path.split(paths[0])
        # Beam's workers have a working folder and a context of their own.
        self.folder = filesystem.absolute(folder)
        self._sources = permissions.private_sources.get()
        self._machine = machine
        self._outputs = [] if "*" in name else paths
        self._name_pattern = f".{name}.block-*" if self._outputs else name
        self.job_file = os.path.join(self.folder, f".{name.replace('*', '_')}.job-{machine}")
        self._numbers: list[int] = []

    @contextlib.contextmanager
    def writing(self, job: dict[str, Any], as_in_0_1: dict[str, Any]) -> Iterator[None]:
        """Keeps other writers out. `job` holds all that decides the records."""

        def is_own(number: int | None) -> bool:
            return number is not None and number % job["num_shards"] == self._machine

        with files.locked(self.job_file):
            stored = read_json(self.job_file) if filesystem.exists(self.job_file) else {}
            if files.differences(stored, job, as_in_0_1):
                for path in map(self.path, filter(is_own, sorted(self.existing()))):
                    if not self._outputs:
                        raise InputError(
                            f"{path} was made from other text or with other flags. "
                            "Delete the old shards, or choose another --output_file."
                        )
                    filesystem.remove(path)
            files.write_json(self.job_file, job)
            yield
            files.remove_temporaries(self.folder, lambda name: is_own(self._number_in(name)))

    def existing(self) -> set[int]:
        """Returns the numbers of the blocks that have a shard."""
        numbers = map(self._number_in, filesystem.listdir(self.folder))
        return {number for number in numbers if number is not None}

    def path(self, number: int) -> str:
        return os.path.join(self.folder, self._name_pattern.replace("*", f"{number:05d}"))

    def claim(self, number: int) -> bool:
        """Counts the block as this job's. Returns whether it is still to be written."""
        self._numbers.append(number)
        return not filesystem.exists(self.path(number))

    def write(self, number: int, records: Iterable[bytes]) -> None:
        with permissions.restricted_by(self._sources):
            write_records([self.path(number)], records)

    def finish(self) -> None:
        if self._outputs:
            shards = map(self.path, self._numbers)
            write_records(self._outputs, itertools.chain.from_iterable(map(read_records, shards)))
            self.discard()

    def discard(self) -> None:
        for path in [*map(self.path, self._numbers), self.job_file]:
            if filesystem.exists(path):
                filesystem.remove(path)

    def _number_in(self, name: str) -> int | None:
        before, after = self._name_pattern.split("*")
        number = name.removeprefix(before).removesuffix(after)
        is_shard = number.isdecimal() and name == os.path.basename(self.path(int(number)))
        return int(number) if is_shard else None


def output_names(output_file: str) -> list[str]:
    """Returns the files that the flag names, or one name with a `*`. A name may hold a comma."""
    is_quoted = split_off_quoted(output_file) is not None
    may_be_list = is_quoted or "," in output_file or "\n" in output_file
    paths = files.split_commas(output_file) if may_be_list else [output_file]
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


def _doubt_about_list(output_file: str, paths: list[str]) -> str | None:
    for path in paths:
        if filesystem.isfile(path) and not _holds_records(path):
            return f"{path} holds no records, and would be overwritten"
    bare = [path for path in paths if not _ENDING.search(os.path.basename(path))]
    if bare and (len(bare) < len(paths) or ", " in output_file):
        return f"{bare[0]!r} has no ending such as .tfrecord"
    return None


def _holds_records(path: str) -> bool:
    """Whether it starts with a record's length, or is empty, as a small corpus may leave it."""
    with filesystem.opened(path, "rb") as file:
        start = file.read(8)
    return not start or int.from_bytes(start, "little") + FRAME_BYTES <= filesystem.size(path)
