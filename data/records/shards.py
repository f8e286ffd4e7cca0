"""Where a job's records go, block by block, so that an interrupted job keeps what it finished."""

import contextlib
import itertools
import os
from collections.abc import Iterable, Sequence
from typing import Any

import tensorflow as tf

from core import filesystem
from core.errors import InputError
from core.files import check_output_file, replacing, write_json
from core.json_text import read_json
from data.records.output_names import output_names
from data.records.record_files import read_records


def write_records(paths: Sequence[str], records: Iterable[bytes]) -> None:
    """Deals the records over the files in turn. None has its name until all are whole."""
    with contextlib.ExitStack() as renames, contextlib.ExitStack() as files:
        temporaries = [renames.enter_context(replacing(path)) for path in paths]
        files.enter_context(filesystem.tensorflow_files())
        writers = [
            files.enter_context(tf.io.TFRecordWriter(os.fsencode(path))) for path in temporaries
        ]
        for record, writer in zip(records, itertools.cycle(writers)):
            writer.write(record)


class Shards:
    """With a `*` in its name, each block's shard is output. Else shards are hidden, then dealt."""

    def __init__(
        self, output_file: str, machine: int, job: dict[str, Any], inputs: Sequence[str]
    ) -> None:
        """`job` holds all that decides the records. Shards of another job are never reused."""
        paths = output_names(output_file)
        for path in paths:
            check_output_file(path, inputs)
        folder, name = os.path.split(paths[0])
        self.folder = folder
        self._outputs = [] if "*" in name else paths
        self._name_pattern = f".{name}.block-*" if self._outputs else name
        self._job_file = os.path.join(folder, f".{name.replace('*', '_')}.job-{machine}")
        self._numbers: list[int] = []
        self._begin(job, machine)

    def path(self, number: int) -> str:
        return os.path.join(self.folder, self._name_pattern.replace("*", f"{number:05d}"))

    def claim(self, number: int) -> bool:
        """Counts the block as this job's. Returns whether it is still to be written."""
        self._numbers.append(number)
        return not filesystem.exists(self.path(number))

    def write(self, number: int, records: Iterable[bytes]) -> None:
        write_records([self.path(number)], records)

    def finish(self) -> None:
        if self._outputs:
            shards = map(self.path, self._numbers)
            write_records(self._outputs, itertools.chain.from_iterable(map(read_records, shards)))
            self.discard()

    def discard(self) -> None:
        for path in [*map(self.path, self._numbers), self._job_file]:
            if filesystem.exists(path):
                filesystem.remove(path)

    def _begin(self, job: dict[str, Any], machine: int) -> None:
        if filesystem.exists(self._job_file) and read_json(self._job_file) == job:
            return
        before, after = self._name_pattern.split("*")
        for name in filesystem.listdir(self.folder or "."):
            number = name.removeprefix(before).removesuffix(after)
            is_shard = number.isdecimal() and name == os.path.basename(self.path(int(number)))
            if not is_shard or (not self._outputs and int(number) % job["num_shards"] != machine):
                continue
            path = os.path.join(self.folder, name)
            if not self._outputs:
                raise InputError(
                    f"{path} was made from other text or with other flags. "
                    "Delete the old shards, or choose another --output_file."
                )
            filesystem.remove(path)
        write_json(self._job_file, job)
