"""Text files however they were saved, and the standard streams. Every reader starts here."""

import codecs
import functools
import io
import itertools
import os
import re
import sys
from collections.abc import Iterable, Iterator
from typing import Any, cast

from core import filesystem
from core.decompression import precheck_size, unpack
from core.errors import InputError, log
from core.files import CHUNK_BYTES, require_file

MAX_LINE_LENGTH = 50_000_000

# Latin-1 would read a later curly quote as a control character, so its superset is wanted.
_CHARDET_OPTIONS: Any = {"compat_names": False, "prefer_superset": True, "no_match_encoding": None}
# In trials chardet gave its wrong answers 0.08 or less, and most right ones 0.11 or more.
_MIN_CONFIDENCE = 0.1
# chardet weighs the letters of so many bytes, and only checks that the rest decode.
_BYTES_WEIGHED = 16 << 10
# More dropped bytes than both of these are no strays, but letters in another encoding.
_MAX_STRAY_BYTES, _MAX_STRAY_SHARE = 1000, 0.01
_GZIP_MAGIC = b"\x1f\x8b"
# PDF, zip (and so .xlsx and .docx), .xls, Parquet, bzip2, xz and zstd.
_OTHER_ARCHIVES = re.compile(
    rb"%PDF-|PK\x03\x04|\xd0\xcf\x11\xe0|PAR1\x15|BZh[1-9]1AY&SY|\xfd7zXZ|\x28\xb5\x2f\xfd"
)
_BYTE_ORDER_MARK = "\ufeff"
# A byte that does not decode becomes one of these, so that its line can be named.
_UNDECODED = re.compile("[\udc80-\udcff]")
# As old Macintosh programs end a line. Where the first does not end so, CR is part of a text.
_FIRST_LINE_ENDS_IN_CR = re.compile(r"[^\r\n]*+\r++[^\n]")


class TextFile:
    """A file that can be read again and again, in constant memory."""

    def __init__(self, path: str, encoding: str | None = None, sheet: str | None = None) -> None:
        """Takes the flags' values. chardet finds a missing `encoding`; `sheet` is a workbook's."""
        self.path = path
        self.sheet = sheet
        self._explicit_encoding = encoding
        self._is_prechecked = False

    def __str__(self) -> str:
        return self.path

    def inside(self, name: str) -> "TextFile":
        """Returns a file of this folder, to be read in the same way."""
        return TextFile(os.path.join(self.path, name), self._explicit_encoding, self.sheet)

    def lines(self, drop_bad_bytes: bool = False) -> Iterator[str]:
        """Yields the lines without their endings. A byte that does not decode is an InputError.

        Unlike `str.splitlines`, this does not break at U+2028, form feeds and the like: they
        occur inside GLUE's rows, and one is an entry of the Chinese vocabulary.
        """
        if not self._is_prechecked:
            self._precheck_size(is_held_whole=False)
        texts = self._decode(self._chunks(), self._encoding, drop_bad_bytes)
        return itertools.chain.from_iterable(_line_groups(texts, self.path))

    def text(self) -> str:
        self._precheck_size(is_held_whole=True)
        return "".join(self._decode(self._chunks(), self._encoding)).removeprefix(_BYTE_ORDER_MARK)

    def start(self) -> str:
        """Returns the first megabyte, less bad bytes and leading space, to tell the format by."""
        text = next(self._chunks(), b"").decode(self._encoding, "ignore")
        return text.removeprefix(_BYTE_ORDER_MARK).lstrip()

    def piped_lines(self, pipe: io.BufferedReader) -> Iterator[list[str]]:
        """Yields the lines of a pipe of this name, in groups, each as soon as it has arrived."""
        if self._is_gzip(pipe.peek()):
            chunks = unpack(self.path, pipe, as_they_arrive=True)
        else:
            chunks = iter(lambda: pipe.read1(CHUNK_BYTES), b"")
        first = next(chunks, b"")
        encoding = self._explicit_encoding or self._detect(iter([first]))
        return _line_groups(self._decode(itertools.chain([first], chunks), encoding), self.path)

    def _chunks(self) -> Iterator[bytes]:
        with filesystem.opened(require_file(self.path), "rb") as file:
            is_gzip = self._is_gzip(file.read(16))
            file.seek(0)
            plain = iter(lambda: file.read(CHUNK_BYTES), b"")
            yield from unpack(self.path, file) if is_gzip else plain

    def _precheck_size(self, is_held_whole: bool) -> None:
        with filesystem.opened(require_file(self.path), "rb") as file:
            if self._is_gzip(file.read(16)):
                file.seek(0)
                precheck_size(self.path, file, is_held_whole)
        self._is_prechecked = True

    def _is_gzip(self, start: bytes) -> bool:
        if _OTHER_ARCHIVES.match(start):
            raise InputError(
                f"{self} is a PDF, a workbook, Parquet or an archive, where text is needed. "
                "Save it as text or CSV, or unpack it. Only gzip is read as it is."
            )
        return start.startswith(_GZIP_MAGIC)

    @functools.cached_property
    def _encoding(self) -> str:
        return self._explicit_encoding or self._detect(self._chunks())

    def _detect(self, chunks: Iterator[bytes]) -> str:
        """Returns chardet's answer. Where that is in doubt, the file must be UTF-8."""
        import chardet  # Too slow for --help.

        first = next(chunks, b"")
        found = chardet.detect(first, max_bytes=len(first) + 1, **_CHARDET_OPTIONS)
        encoding = found["encoding"]
        if encoding is None and b"\0" in first:
            raise InputError(f"{self} is not a text file. Save it as UTF-8 text.")
        if encoding and encoding.startswith(("utf-8", "utf-16", "utf-32")):
            return encoding
        is_unsure = found["confidence"] < _MIN_CONFIDENCE or first[:_BYTES_WEIGHED].isascii()
        if not encoding or is_unsure or any(map(_has_utf8_line, itertools.chain([first], chunks))):
            return "utf-8"
        log.info("%s is not UTF-8; reading it as %s. See --encoding.", self, encoding)
        return encoding

    def _decode(
        self, chunks: Iterable[bytes], encoding: str, drop_bad_bytes: bool = False
    ) -> Iterator[str]:
        line, first_bad_line, num_dropped, size = 1, 0, 0, 0
        try:
            for text in _with_line_feeds(codecs.iterdecode(chunks, encoding, "surrogateescape")):
                size += len(text)
                if bad := _UNDECODED.search(text):
                    first_bad_line = first_bad_line or line + text.count("\n", 0, bad.start())
                    text, count = _UNDECODED.subn("", text)
                    num_dropped += count
                    limit = max(_MAX_STRAY_BYTES, _MAX_STRAY_SHARE * size) if drop_bad_bytes else 0
                    if num_dropped > limit:
                        yield text[: bad.start()]
                        raise self._undecodable(first_bad_line, encoding)
                line += text.count("\n")
                yield text
        except UnicodeError as error:  # UTF-16 and UTF-32 have no bytes to escape.
            raise InputError(f"{self} is not valid {encoding}: {error}.") from error
        if num_dropped:
            log.warning(
                f"{self}: dropped {num_dropped:,} bytes that are not valid {encoding}, the first "
                f"on line {first_bad_line}. See --encoding."
            )

    def _undecodable(self, line: int, encoding: str) -> InputError:
        way_out = "Correct the line, or save the file as UTF-8."
        if self._explicit_encoding != "utf-8":
            way_out += " Or name its encoding, as in --encoding=cp1252 for Western Windows."
        return InputError(f"{self}, line {line}: not valid {encoding.upper()}.\n{way_out}")


def read_lines(path: str, encoding: str | None = "utf-8") -> Iterator[str]:
    """Yields a file's lines. The default is for a model's or a run's files, which are UTF-8."""
    return TextFile(path, encoding).lines()


def read_stdin(pipe: TextFile, what: str) -> Iterator[list[str]]:
    """Yields standard input's lines, in groups, each as soon as it has arrived."""
    if sys.stdin.isatty():
        log.info("Type %s and press Enter. Ctrl-D ends.", what)
    return pipe.piped_lines(cast(io.BufferedReader, sys.stdin.buffer))


def print_as_utf8(text: str) -> None:
    """Writes to standard output in UTF-8, whatever the locale."""
    sys.stdout.flush()
    if buffer := getattr(sys.stdout, "buffer", None):  # A notebook's output has none.
        buffer.write(text.encode())
    else:
        sys.stdout.write(text)
    sys.stdout.flush()


def _has_utf8_line(chunk: bytes) -> bool:
    """Tells whether some line is UTF-8 and not ASCII, which another encoding would garble.

    chardet's confidence is in the language: English UTF-8 with one bad byte passes for cp1252.
    """
    lines = (line for line in io.BytesIO(chunk) if not line.isascii())
    return not all(_UNDECODED.search(line.decode(errors="surrogateescape")) for line in lines)


def _with_line_feeds(texts: Iterator[str]) -> Iterator[str]:
    first = next(texts, "")
    texts = itertools.chain([first], texts)
    if _FIRST_LINE_ENDS_IN_CR.match(first):
        return map(io.IncrementalNewlineDecoder(None, translate=True).decode, texts)
    return texts


def _line_groups(texts: Iterator[str], path: str) -> Iterator[list[str]]:
    unfinished, num_lines = "", 0
    for text in texts:
        lines = text.split("\n")
        lines[0] = unfinished + lines[0]
        if len(lines[0]) > MAX_LINE_LENGTH:
            raise InputError(
                f"{path}, line {num_lines + 1}: longer than {MAX_LINE_LENGTH:,} characters. "
                "Is this the right file?"
            )
        unfinished = lines.pop()
        num_lines += len(lines)
        # Files joined with `cat` carry a mark at the start of each part.
        yield [line.removeprefix(_BYTE_ORDER_MARK).rstrip("\r") for line in lines]
    if last := unfinished.removeprefix(_BYTE_ORDER_MARK):
        yield [last.rstrip("\r")]
