"""Reading text files however they were saved. Every reader in the project starts here."""

import codecs
import collections
import contextlib
import contextvars
import io
import itertools
import json
import re
import zlib
from collections.abc import Iterator
from typing import Any

from core.errors import InputError, log
from core.files import read_chunks

MAX_LINE_LENGTH = 50_000_000
MAX_JSON_DEPTH = 100

_GZIP_MAGIC = b"\x1f\x8b"
# PDF, zip (and so .xlsx and .docx), .xls, bzip2, xz and zstd.
_OTHER_ARCHIVES = re.compile(
    rb"%PDF-|PK\x03\x04|\xd0\xcf\x11\xe0|BZh[1-9]1AY&SY|\xfd7zXZ|\x28\xb5\x2f\xfd"
)
_MARKED_ENCODINGS = (
    (codecs.BOM_UTF32_LE, "utf-32"),  # It starts with UTF-16's mark, so it comes first.
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8"),
)
_BYTE_ORDER_MARK = "\ufeff"
_NON_ASCII_RUN = re.compile(rb"[\x80-\xff]+")
# A byte that does not decode becomes one of these, so that its line can be named.
_UNDECODED = re.compile("[\udc80-\udcff]")
_LONE_CARRIAGE_RETURN = re.compile(r"\r(?=[^\r\n])")

_stated_encoding: contextvars.ContextVar[str | None] = contextvars.ContextVar(
    "encoding", default=None
)


@contextlib.contextmanager
def stating_encoding(encoding: str | None) -> Iterator[None]:
    """Within it, a file that is not in a Unicode encoding is read in this one."""
    token = _stated_encoding.set(encoding)
    try:
        yield
    finally:
        _stated_encoding.reset(token)


def _content(path: str) -> Iterator[bytes]:
    return _unzipped(read_chunks(path), path)


def _unzipped(chunks: Iterator[bytes], path: str) -> Iterator[bytes]:
    first = next(chunks, b"")
    if _OTHER_ARCHIVES.match(first):
        raise InputError(
            f"{path} is a PDF, a workbook or an archive. Save it as text or CSV, or unpack it. "
            "Only gzip is read as it is."
        )
    if not first.startswith(_GZIP_MAGIC):
        yield from itertools.chain([first], chunks)
        return
    unzipper = zlib.decompressobj(wbits=31)
    try:
        for pending in itertools.chain([first], chunks):
            while pending:
                if unzipper.eof:  # Files joined with `cat` hold several members.
                    unzipper = zlib.decompressobj(wbits=31)
                yield unzipper.decompress(pending, 1 << 20)
                pending = unzipper.unused_data or unzipper.unconsumed_tail
        yield unzipper.flush()
    except zlib.error as error:
        raise InputError(f"{path} is a damaged gzip file: {error}.") from error
    if not unzipper.eof:
        raise InputError(f"{path} is a gzip file that was cut short.")


def _encoding_of(chunks: Iterator[bytes], path: str) -> str:
    """The encoding, told from the file's start and from its first text outside ASCII."""
    head = next(chunks, b"")
    for mark, encoding in _MARKED_ENCODINGS:
        if head.startswith(mark):
            return encoding
    if b"\0" in head[:4096]:
        even, odd = head[0:4096:2].count(0), head[1:4096:2].count(0)
        if max(even, odd) > len(head[:4096]) / 8 and min(even, odd) < max(even, odd) / 8:
            return "utf-16-le" if odd > even else "utf-16-be"
        if even + odd > len(head[:4096]) / 50:
            raise InputError(f"{path} is not a text file. Save it as UTF-8 text.")
    sample, lines_before = head, 0
    while sample and sample.isascii():
        lines_before += sample.count(b"\n")
        sample = next(filter(None, chunks), b"")
    runs = _NON_ASCII_RUN.findall(sample)
    broken = [run for run in runs if _UNDECODED.search(run.decode("utf-8", "surrogateescape"))]
    if len(broken) <= len(runs) / 2:
        return "utf-8"
    if stated := _stated_encoding.get():
        return stated
    # In Western text, accents and curly quotes stand among ASCII letters. In other legacy
    # encodings whole words are outside ASCII, and no guess would be safe.
    legacy_bytes = sum(map(len, broken))
    if legacy_bytes <= 2 * len(broken) and legacy_bytes <= len(sample) / 5 + 4:
        log.warning("%s is not UTF-8; reading it as Windows-1252. See --encoding.", path)
        return "cp1252"
    line = lines_before + sample[: sample.index(broken[0])].count(b"\n") + 1
    raise InputError(
        f"{path}, line {line}: the text is not in UTF-8, UTF-16 or Windows-1252.\n"
        "Save it as UTF-8, or name its encoding, as in --encoding=gb18030."
    )


def _decoded(path: str) -> Iterator[str]:
    return _decode(_content(path), _encoding_of(_content(path), path), path)


def _decode(chunks: Iterator[bytes], encoding: str, path: str) -> Iterator[str]:
    decoder = codecs.getincrementaldecoder(encoding)("surrogateescape")
    lines_before = 0
    damaged: collections.Counter[int] = collections.Counter()
    for chunk in itertools.chain(chunks, [None]):
        try:
            text = decoder.decode(chunk or b"", final=chunk is None)
        except UnicodeDecodeError as error:
            raise InputError(f"{path} is not valid {encoding}: {error.reason}.") from error
        if _UNDECODED.search(text):
            for number, line in enumerate(text.split("\n"), lines_before + 1):
                damaged.update(number for _ in _UNDECODED.finditer(line))
            text = _UNDECODED.sub("", text)  # As the original does, but not in silence.
        lines_before += text.count("\n")
        yield text
    if damaged:
        log.warning(
            "%s: dropped %d bytes that are not valid %s, the first on line %d.",
            *(path, damaged.total(), encoding, min(damaged)),
        )


def read_lines(path: str) -> Iterator[str]:
    """The file's lines without their endings, in constant memory.

    Unlike `str.splitlines`, this does not break at U+2028, form feeds and the like: they
    occur inside GLUE's rows, and one is an entry of the Chinese vocabulary.
    """
    return itertools.chain.from_iterable(_line_groups(_decoded(path), path))


def read_pipe(pipe: io.BufferedIOBase, name: str) -> Iterator[list[str]]:
    """The lines in groups, each as soon as it has arrived."""
    chunks = filter(None, _unzipped(iter(lambda: pipe.read1(1 << 16), b""), name))
    first = list(itertools.islice(chunks, 1))
    encoding = _encoding_of(iter(first), name)
    return _line_groups(_decode(itertools.chain(first, chunks), encoding, name), name)


def _line_ending(text: str) -> str:
    """Old Macintosh programs end a line with CR alone, and break a cell with LF."""
    first_line, newline, _ = text.partition("\n")
    fewest = 2 if newline else 1
    is_mac = (
        _LONE_CARRIAGE_RETURN.search(first_line)
        and len(_LONE_CARRIAGE_RETURN.findall(text)) >= fewest
    )
    return "\r" if is_mac else newline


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


def parse_json(text: str, path: str, first_line: int = 1) -> Any:
    try:
        value = json.loads(text, strict=False)
    except json.JSONDecodeError as error:
        line = first_line + error.lineno - 1
        raise InputError(f"{path}, line {line}: not valid JSON ({error.msg}).") from error
    except ValueError as error:  # A number of thousands of digits.
        raise InputError(f"{path}, from line {first_line}: not valid JSON ({error}).") from error
    except RecursionError:
        pass
    else:
        if text.count("[") + text.count("{") <= MAX_JSON_DEPTH or not _is_too_deep(value):
            return value
    raise InputError(
        f"{path}, from line {first_line}: the JSON is nested more than {MAX_JSON_DEPTH} deep."
    )


def _is_too_deep(value: Any) -> bool:
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(MAX_JSON_DEPTH):
        children = (each.values() if isinstance(each, dict) else each for each in level)
        level = [child for group in children for child in group if isinstance(child, dict | list)]
    return bool(level)


def read_json(path: str) -> dict[str, Any]:
    """The JSON object that the file holds."""
    value = parse_json("".join(_decoded(path)).removeprefix(_BYTE_ORDER_MARK), path)
    if not isinstance(value, dict):
        raise InputError(f"{path}: expected a JSON object, starting with '{{'.")
    return value
