"""Text for pre-training: the documents of raw files, and the blocks of a prepared corpus."""

import html
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence

from core.errors import BadRows, InputError
from core.text import TextFile
from data.tables.inputs import holds_table
from data.tables.table import ColumnRole, open_table
from data.tables.text_columns import USUAL_TEXT_NAMES
from data.tokenization.words import normalize

# A document is a list of its paragraphs.
Document = list[str]
# Documents, each a list of its lines.
Block = list[list[str]]

# What a line costs in memory beyond its characters, so that tiny lines cannot swell a block.
_LINE_OVERHEAD = 16
_LINES_SAMPLED = 2000
# A longer document is divided, so that memory stays bounded.
_MAX_LINES = 20_000
_WIKI_START = re.compile(r'<doc id="[^"]*".*title="(.*)">\s*$')
_WIKI_FIELDS = {"id", "url", "title", "text"}
_WIKI_HEADING = "Section::::"
_SENTENCE_END = re.compile(r"[.!?:。！？।؟][\"'”’»)\]」』]*$")
_UNSPACED_SCRIPT = "[\u3000-\u30ff\u3400-\u9fff\uff00-\uffef]"
_BREAK_IN_UNSPACED_TEXT = re.compile(f"(?<={_UNSPACED_SCRIPT})\n(?={_UNSPACED_SCRIPT})")


def read_documents(
    file: TextFile, document_per: str, text_column: str | None, skip_bad_rows: bool | None = None
) -> tuple[str, Iterator[Document]]:
    """Returns how the file was understood, in words, and its documents. Some may be empty."""
    if holds_table(file, [text_column] if text_column else USUAL_TEXT_NAMES):
        return "a document a row", _rows(file, text_column, BadRows(file.path, skip_bad_rows))
    # The original drops bytes that do not decode, and one in a corpus should not end hours of work.
    lines = map(str.strip, file.lines(drop_bad_bytes=True))
    sample = list(itertools.islice(lines, _LINES_SAMPLED))
    first, all_lines = next(filter(None, sample), ""), itertools.chain(sample, lines)
    if _WIKI_START.match(first):
        return "WikiExtractor's documents", _wiki_documents(all_lines)
    if first.lower().startswith(("<!doctype html", "<html", "<?xml")):
        raise InputError(f"{file} is HTML or XML. Extract its text first.")
    is_wrapped = _is_hard_wrapped(sample)
    if document_per == "auto":
        has_breaks = "\n\n" in "\n".join(sample).strip()
        without_breaks = "file" if is_wrapped else "line"
        document_per = "blank_line" if has_breaks else without_breaks
    joins_lines = is_wrapped and document_per != "line"
    reading = f"plain text, --document_per={document_per}"
    if joins_lines:
        reading += ", lines unwrapped"
    return reading, _plain_documents(all_lines, document_per, joins_lines)


def _is_hard_wrapped(lines: list[str]) -> bool:
    """Tells lines that break at a margin: about equally long, they stop in mid-sentence."""
    inner = [line for line, following in itertools.pairwise(lines) if line and following]
    if not inner:
        return False
    margin = sorted(len(line.encode()) for line in inner)[int(0.9 * len(inner))]
    broken = [line for line in inner if not _SENTENCE_END.search(line)]
    at_margin = sum(0.75 * margin <= len(line.encode()) for line in broken)
    return 40 <= margin <= 160 and at_margin > len(inner) / 2


def _paragraphs(lines: Iterable[str], joins_lines: bool) -> Document:
    if not joins_lines:
        return [line for line in lines if line]
    paragraphs = re.split(r"\n\n+", _BREAK_IN_UNSPACED_TEXT.sub("", "\n".join(lines)))
    return [paragraph.replace("\n", " ") for paragraph in paragraphs]


def _plain_documents(lines: Iterable[str], per: str, joins_lines: bool) -> Iterator[Document]:
    held: list[str] = []
    for line in lines:
        if line or held:
            held.append(line)
        is_at_end = per == "line" or (per == "blank_line" and not line)
        if held and (is_at_end or len(held) > _MAX_LINES):
            yield _paragraphs(held, joins_lines)
            held = []
    if held:
        yield _paragraphs(held, joins_lines)


def _wiki_documents(lines: Iterable[str]) -> Iterator[Document]:
    title, held = "", list[str]()
    for line in lines:
        start = _WIKI_START.match(line)
        if line == "</doc>" or (start and held):
            yield _article(title, held)
            held = []
        if start:
            title = start[1]
        elif line and line != "</doc>":
            held.append(line)
    if held:
        yield _article(title, held)


def _article(title: str, lines: list[str]) -> Document:
    """Removes what WikiExtractor adds: the title as a first line, headings and escapes."""
    lines = [html.unescape(line) for line in lines if line and not line.startswith(_WIKI_HEADING)]
    return lines[1:] if lines[:1] == [html.unescape(title).strip()] else lines


def _rows(file: TextFile, text_column: str | None, bad_rows: BadRows) -> Iterator[Document]:
    table = open_table(file, [text_column] if text_column else USUAL_TEXT_NAMES)
    column = table.require(ColumnRole(USUAL_TEXT_NAMES, "text_column"), text_column)
    is_wiki = table.separator is None and set(table.columns) - {"revid"} == _WIKI_FIELDS
    title = table.find(["title"]) if is_wiki else None
    for _, cells in table.rows(bad_rows):
        lines = [line.strip() for line in cells[column].split("\n")]
        if title is None:
            yield _paragraphs(lines, _is_hard_wrapped(lines))
        else:
            yield _article(cells[title], lines)
    bad_rows.summarize()


def read_blocks(paths: Sequence[str], encoding: str | None, block_size: int) -> Iterator[Block]:
    """Reads a corpus as blocks of whole documents, of about `block_size` characters each.

    The last takes up a small remainder, which alone might lack other documents to pair with.
    """
    full: Block = []
    filling: Block = []
    size = 0
    for document, document_size in _corpus_documents(paths, encoding, block_size // 2):
        filling.append(document)
        size += document_size
        if full and size >= block_size // 4:
            yield full
            full = []
        if size >= block_size:
            full, filling, size = filling, [], 0
    if full or filling:
        yield full + filling


def _corpus_documents(
    paths: Sequence[str], encoding: str | None, largest: int
) -> Iterator[tuple[list[str], int]]:
    """Yields each document with its size. One too large for a block is divided."""
    for path in paths:
        lines: list[str] = []
        size = 0
        for line in map(str.strip, TextFile(path, encoding).lines(drop_bad_bytes=True)):
            if line:
                lines.append(normalize(line))
                size += len(line) + _LINE_OVERHEAD
            if lines and (not line or size >= largest):
                yield lines, size
                lines, size = [], 0
        if lines:
            yield lines, size
