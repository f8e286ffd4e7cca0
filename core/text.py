"""Reading text files however they were saved. Every reader in the project starts here."""

import codecs
import contextlib
import functools
import io
import itertools
import os
import re
from collections.abc import Iterator
from typing import Any

from core import filesystem
from core.decompression import GzipReader
from core.errors import InputError, log
from core.files import CHUNK_BYTES, require_file

MAX_LINE_LENGTH = 50_000_000

_GZIP_MAGIC = b"\x1f\x8b"
# PDF, zip (and so .xlsx and .docx), .xls, Parquet, bzip2, xz and zstd.
_OTHER_ARCHIVES = re.compile(
    rb"%PDF-|PK\x03\x04|\xd0\xcf\x11\xe0|PAR1\x15|BZh[1-9]1AY&SY|\xfd7zXZ|\x28\xb5\x2f\xfd"
)
_ASCII = bytes(range(128))
_OUTSIDE_ASCII = re.compile(rb"[\x80-\xff]+")
_PASSAGE = re.compile(rb"[^\n]{1,400}\S*")
_BYTE_ORDER_MARK = "\ufeff"
# A byte that does not decode becomes one of these, so that its line can be named.
_UNDECODED = re.compile("[\udc80-\udcff]")


class TextFile:
    """A file that can be read again and again, in constant memory. It warns only once."""

    def __init__(self, path: str, encoding: str | None = None, sheet: str | None = None) -> None:
        """The user's `encoding` is for a file not in Unicode, and `sheet` is for `open_table`."""
        self.path = path
        self.sheet = sheet
        self._stated_encoding = encoding
        self._has_warned = False
        self._is_tried_out = False

    def __str__(self) -> str:
        return self.path

    def inside(self, name: str) -> "TextFile":
        """Where the path is a folder: a file in it, to be read in the same way."""
        return TextFile(os.path.join(self.path, name), self._stated_encoding, self.sheet)

    def lines(self) -> Iterator[str]:
        """The lines without their endings.

        Unlike `str.splitlines`, this does not break at U+2028, form feeds and the like: they
        occur inside GLUE's rows, and one is an entry of the Chinese vocabulary.
        """
        if not self._is_tried_out:
            self._try_out(is_held_whole=False)
        texts = self._decoded(self._chunks(), self._encoding)
        return itertools.chain.from_iterable(_line_groups(texts, self.path))

    def text(self) -> str:
        self._try_out(is_held_whole=True)
        return "".join(self._decoded(self._chunks(), self._encoding)).removeprefix(_BYTE_ORDER_MARK)

    def piped_lines(self, pipe: io.BufferedReader) -> Iterator[list[str]]:
        """The lines of a pipe of this name, in groups, each as soon as it has arrived."""
        if self._is_gzip(pipe.peek()):
            chunks = GzipReader(self.path, pipe).chunks(as_they_arrive=True)
        else:
            chunks = iter(lambda: pipe.read1(CHUNK_BYTES), b"")
        first = next(chunks, b"")
        texts = self._decoded(itertools.chain([first], chunks), self._detect(iter([first])))
        return _line_groups(texts, self.path)

    def _chunks(self) -> Iterator[bytes]:
        with self._opened() as (file, packed):
            yield from packed.chunks() if packed else iter(lambda: file.read(CHUNK_BYTES), b"")

    def _try_out(self, is_held_whole: bool) -> None:
        with self._opened() as (_, packed):
            if packed:
                packed.precheck_size(is_held_whole)
        self._is_tried_out = True

    @contextlib.contextmanager
    def _opened(self) -> Iterator[tuple[Any, GzipReader | None]]:
        with filesystem.opened(require_file(self.path), "rb") as file:
            is_gzip = self._is_gzip(file.read(16))
            file.seek(0)
            yield file, GzipReader(self.path, file) if is_gzip else None

    def _is_gzip(self, start: bytes) -> bool:
        if _OTHER_ARCHIVES.match(start):
            raise InputError(
                f"{self} is a PDF, a workbook, Parquet or an archive, where text is needed. "
                "Save it as text or CSV, or unpack it. Only gzip is read as it is."
            )
        return start.startswith(_GZIP_MAGIC)

    @functools.cached_property
    def _encoding(self) -> str:
        return self._detect(self._chunks())

    def _detect(self, chunks: Iterator[bytes]) -> str:
        import chardet  # Too slow for --help.

        found = chardet.detect(_sample(chunks), compat_names=False, exclude_encodings=["ascii"])
        encoding = found["encoding"]
        if encoding is None:
            raise InputError(f"{self} is not a text file. Save it as UTF-8 text.")
        if encoding.startswith("utf"):
            return encoding
        if self._stated_encoding:
            return self._stated_encoding
        if found["confidence"] < chardet.MINIMUM_THRESHOLD:  # A few accents fit many encodings.
            encoding = "cp1252"
        log.warning("%s is not UTF-8; reading it as %s. See --encoding.", self, encoding)
        return encoding

    def _decoded(self, chunks: Iterator[bytes], encoding: str) -> Iterator[str]:
        """Bytes that do not decode are dropped, as the original does, but not in silence."""
        line = 1
        try:
            for text in codecs.iterdecode(chunks, encoding, "surrogateescape"):
                if not self._has_warned and (stray := _UNDECODED.search(text)):
                    self._has_warned = True
                    first = line + text.count("\n", 0, stray.start())
                    log.warning(
                        f"{self}: bytes that are not valid {encoding} are dropped, the first on "
                        f"line {first}."
                    )
                line += text.count("\n")
                yield _UNDECODED.sub("", text) if self._has_warned else text
        except UnicodeDecodeError as error:
            raise InputError(f"{self} is not valid {encoding}: {error.reason}.") from error


def read_lines(path: str, encoding: str | None = None) -> Iterator[str]:
    return TextFile(path, encoding).lines()


def _sample(chunks: Iterator[bytes]) -> bytes:
    """The passage with the most outside ASCII, in the first chunk that has any.

    A corpus may be ASCII for gigabytes, and one stray byte in a sample rules UTF-8 out.
    """
    for number, chunk in enumerate(chunks):
        if number == 0 and b"\0" in chunk[:4096]:  # UTF-16 and UTF-32 cannot be cut anywhere.
            return chunk[:4096]
        if not chunk.isascii():
            passages = _PASSAGE.findall(_without_stray_bytes(chunk))
            passage = max(passages, key=lambda each: len(each.translate(None, _ASCII)))
            # Without spaces it may begin with more ASCII than chardet reads.
            return passage[-len(passage.lstrip(_ASCII)) - 400 :]
    return b""


def _without_stray_bytes(chunk: bytes) -> bytes:
    """They are strays where at least half the runs outside ASCII are sound UTF-8."""
    runs = _OUTSIDE_ASCII.findall(chunk)
    num_sound = sum(run.decode(errors="ignore").encode() == run for run in runs)
    return chunk.decode(errors="ignore").encode() if 2 * num_sound >= len(runs) else chunk


def _line_ending(text: str) -> str:
    """Old Macintosh programs end a line with CR alone, and break a cell with LF."""
    first_line, newline, _ = text.partition("\n")
    has_lone_return = "\r" in first_line.rstrip("\r")
    is_stray = newline and len(re.findall(r"\r[^\r\n]", text)) < 2
    return "\r" if has_lone_return and not is_stray else newline


def _line_groups(texts: Iterator[str], path: str) -> Iterator[list[str]]:
    ending = ""
    unfinished: list[str] = []
    num_lines = 0
    for text in texts:
        ending = ending or _line_ending(text)
        *whole, rest = text.split(ending or "\n")
        if whole:
            whole[0] = "".join([*unfinished, whole[0]])
            unfinished = []
        unfinished.append(rest)
        num_lines += len(whole)
        if sum(map(len, unfinished)) > MAX_LINE_LENGTH:
            raise InputError(
                f"{path}, line {num_lines + 1}: longer than {MAX_LINE_LENGTH:,} characters. "
                "Is this the right file?"
            )
        # Files joined with `cat` carry a mark at the start of each part.
        yield [line.removeprefix(_BYTE_ORDER_MARK).rstrip("\r") for line in whole]
    if last := "".join(unfinished).removeprefix(_BYTE_ORDER_MARK):
        yield [last.rstrip("\r")]
