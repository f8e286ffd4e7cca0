"""How far a compressed file may expand: gzip, a workbook or Parquet. Text takes 3 to 30 times."""

import gzip
import itertools
import zlib
from collections.abc import Iterator
from typing import Any

from core.errors import InputError
from core.files import CHUNK_BYTES

MAX_EXPANSION = 100
ALWAYS_ALLOWED_BYTES = 64 << 20
# For a gzip that is held in memory whole, as one JSON value is.
MAX_WHOLE_BYTES = 512 << 20
# So much of a file is unpacked before any is used, or a refusal would come after minutes of work.
PRECHECK_PACKED_BYTES = 16 << 20


def check_expansion(path: str, packed_bytes: int, unpacked_bytes: int) -> None:
    if unpacked_bytes > max(ALWAYS_ALLOWED_BYTES, MAX_EXPANSION * packed_bytes):
        raise InputError(
            f"{path} expands to more than {MAX_EXPANSION} times its size, which real text does "
            "not. If it is the right file, unpack it, or save it as plain text or CSV."
        )


def unpack(path: str, stream: Any, as_they_arrive: bool = False) -> Iterator[bytes]:
    """Yields a gzip's chunks. It judges by the bytes read so far, since a pipe has no size."""
    packed = _CountedStream(stream)
    file = gzip.GzipFile(fileobj=packed, mode="rb")  # type: ignore[call-overload]
    read = file.read1 if as_they_arrive else file.read
    size = 0
    try:
        while chunk := read(CHUNK_BYTES):
            size += len(chunk)
            check_expansion(path, packed.bytes_read, size)
            yield chunk
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise InputError(f"{path} is a gzip file, damaged or cut short: {error}.") from error


def precheck_size(path: str, file: Any, is_held_whole: bool) -> None:
    """Unpacks a gzip without keeping anything, to refuse it before it costs time or memory."""
    for size in itertools.accumulate(map(len, unpack(path, file))):
        if is_held_whole and size > MAX_WHOLE_BYTES:
            raise InputError(
                f"{path} expands to more than {MAX_WHOLE_BYTES >> 20} MB, the limit for "
                "a gzip that is read whole. Unpack it, or save it as JSON Lines."
            )
        if not is_held_whole and file.tell() > PRECHECK_PACKED_BYTES:
            return


class _CountedStream:
    def __init__(self, stream: Any) -> None:
        self._stream = stream
        self.bytes_read = 0

    def read(self, size: int = -1) -> bytes:
        content: bytes = self._stream.read(size)
        self.bytes_read += len(content)
        return content
