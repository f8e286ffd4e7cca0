"""Reading TFRecord files out of order. They have no index, so one of offsets is built."""

import contextlib
import dataclasses
import os
import struct
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from core import filesystem
from core.errors import InputError, cause_of
from core.files import write_json
from core.json_text import read_json
from data.records.record_format import RecordFormat, Records

RECORDS_IN_A_BLOCK = 128

# Around each record: its length and a checksum before it, and another checksum after.
_HEADER_BYTES, _FOOTER_BYTES = 12, 4
FRAME_BYTES = _HEADER_BYTES + _FOOTER_BYTES
_RECORDS_SCANNED_AT_ONCE = 64 * RECORDS_IN_A_BLOCK


@dataclasses.dataclass(frozen=True)
class RecordFile:
    path: str
    format: RecordFormat
    num_records: int
    # The byte at which each block starts, and at last the file's size.
    offsets: Sequence[int]

    @property
    def num_blocks(self) -> int:
        return len(self.offsets) - 1

    def records(self, block: int) -> list[bytes]:
        return _read(self.path, self.offsets[block], self.offsets[block + 1])

    def examples(self, block: int) -> Records:
        return self.format.parse(self.records(block), self.path)


class RecordIndex:
    """The offsets of record files. Saved, it spares a resumed run the scan; lost, it is rebuilt."""

    def __init__(self, path: str | None = None) -> None:
        self._path = path
        self._entries: dict[str, Any] = {}
        if path and filesystem.exists(path):
            with contextlib.suppress(InputError):
                self._entries = read_json(path)

    def open(self, path: str) -> RecordFile | None:
        """Returns None for a file without records, as a small corpus leaves among many shards."""
        stamp = [*filesystem.size_and_time(path), RECORDS_IN_A_BLOCK]
        if self._entries.get(path, {}).get("stamp") != stamp:
            self._entries[path] = {"stamp": stamp, **_scan(path)}
        count, offsets = self._entries[path]["count"], self._entries[path]["offsets"]
        if not count:
            return None
        return RecordFile(path, RecordFormat.of(_read(path, *offsets[:2])[0], path), count, offsets)

    def save(self) -> None:
        if self._path:
            write_json(self._path, self._entries, indent=None)


def read_records(path: str) -> Iterator[bytes]:
    for batch in tf.data.TFRecordDataset(os.fsencode(path)).batch(_RECORDS_SCANNED_AT_ONCE):
        yield from batch.numpy()


def _scan(path: str) -> dict[str, Any]:
    """Reads the whole file once, which also checks every checksum."""
    megabytes = 16 if filesystem.is_remote(path) else 1  # Each request to a bucket is slow.
    records = tf.data.TFRecordDataset(os.fsencode(path), buffer_size=megabytes << 20)
    offsets, count, position = [], 0, 0
    try:
        for batch in records.batch(_RECORDS_SCANNED_AT_ONCE):
            sizes = tf.strings.length(batch).numpy().astype(np.int64) + FRAME_BYTES
            offsets += (position + np.cumsum(sizes) - sizes)[::RECORDS_IN_A_BLOCK].tolist()
            count, position = count + len(sizes), position + int(sizes.sum())
    except tf.errors.DataLossError as error:
        cause = error.message.split("}} ")[-1].split(" [Op:")[0].split("\n")[0]
        raise InputError(
            f"{path} is cut short, damaged or not an uncompressed TFRecord file ({cause}).\n"
            "Make it with create_pretraining_data.py."
        ) from error
    if position != filesystem.size(path):
        raise InputError(f"{path} is cut short after record {count:,}. Make it again.")
    return {"count": count, "offsets": [*offsets, position]}


def _read(path: str, start: int, end: int) -> list[bytes]:
    try:
        with filesystem.opened(path, "rb") as file:
            file.seek(start)
            data = file.read(end - start)
    except OSError as error:
        raise InputError(f"{path} can no longer be read: {cause_of(error)}") from error
    records = []
    position = 0
    while position + _HEADER_BYTES <= len(data):
        [length] = struct.unpack_from("<Q", data, position)
        records.append(data[position + _HEADER_BYTES : position + _HEADER_BYTES + length])
        position += length + FRAME_BYTES
    if position != end - start or len(data) != end - start:
        raise InputError(f"{path} has changed since the run began. Start the command again.")
    return records
