"""CoNLL column files: a word a line, and a blank line after each sentence."""

import collections
import dataclasses
import itertools
import re
from collections.abc import Callable, Iterator, Sequence

from core.errors import InputError
from core.text import TextFile

_DOCUMENT_START = "-DOCSTART-"
_BLANKS = re.compile(r"[ \t]+")
# As CoNLL-U heads its sentences. A word that is "#" has no "=" after it.
_COMMENT = re.compile(r"# ?(\w[\w .:-]* =( |$)|new(doc|par)\b)")
# CoNLL-U's lines for a contraction as written (1-2), and for a word left unsaid (1.1).
_NOT_A_WORD = re.compile(r"\d+[-.]\d+(\t[^\t]*){9}")


@dataclasses.dataclass(frozen=True)
class Sentence:
    words: list[str]
    # None when the file has the words alone.
    tags: list[str] | None
    line_numbers: list[int]
    document: int


@dataclasses.dataclass(frozen=True)
class ConllFile:
    path: str
    lines: list[str]
    sentences: list[Sentence]

    def with_column(self, tags: Sequence[Sequence[str]]) -> Iterator[str]:
        """The file's lines, with each word's tag added as a last column."""
        added: dict[int, str] = {}
        for sentence, new_tags in zip(self.sentences, tags, strict=True):
            added.update(zip(sentence.line_numbers, new_tags, strict=True))
        is_tabbed = any("\t" in self.lines[number - 1] for number in added)
        for number, line in enumerate(self.lines, start=1):
            tag = "O" if line.startswith(_DOCUMENT_START) else added.get(number)
            yield line if tag is None else line + ("\t" if is_tabbed else " ") + tag


def read_conll(file: TextFile, word_column: int = 1, tag_column: int | None = None) -> ConllFile:
    """Columns count from 1. The tags are in the last, unless that holds the words."""
    path = file.path
    lines = [line.strip(" \t") for line in file.lines()]
    blocks = list(_blocks(lines))
    if not blocks:
        raise InputError(f"{path} holds no words.")
    numbers = [number for _, block in blocks for number in block]
    split, width = _columns(path, lines, numbers)
    if word_column > width:
        raise InputError(f"{path} has {width} columns, so --word_column={word_column} is none.")
    if width > 2 and all(
        split(lines[block[0] - 1])[word_column - 1].split("-")[0] == "1" for _, block in blocks
    ):
        raise InputError(
            f"{path}: column {word_column} numbers the words. Name the words' column and the "
            "tags'; for CoNLL-U's parts of speech, --word_column=2 --tag_column=4."
        )
    tag_column = tag_column or width
    has_tags = tag_column != word_column and tag_column <= width
    sentences = []
    for document, block in blocks:
        rows = [split(lines[number - 1]) for number in block]
        tags = [row[tag_column - 1] for row in rows] if has_tags else None
        sentences.append(Sentence([row[word_column - 1] for row in rows], tags, block, document))
    return ConllFile(path, lines, sentences)


def _blocks(lines: list[str]) -> Iterator[tuple[int, list[int]]]:
    """Each sentence's document and line numbers."""
    document = 0
    block: list[int] = []
    for number, line in enumerate(itertools.chain(lines, [""]), start=1):
        if not block and _COMMENT.match(line):
            document += "newdoc" in line[:9]
        elif _NOT_A_WORD.fullmatch(line):
            continue
        elif line.strip() and not line.startswith(_DOCUMENT_START):
            block.append(number)
        else:
            if block:
                yield document, block
            block = []
            document += line.startswith(_DOCUMENT_START)


def _split_at_tabs(line: str) -> list[str]:
    return [field.strip(" ") for field in line.split("\t")]


def _columns(
    path: str, lines: list[str], numbers: list[int]
) -> tuple[Callable[[str], list[str]], int]:
    """How to split a line, and into how many columns. Between tabs, a word may hold spaces."""
    splits: list[Callable[[str], list[str]]] = [_BLANKS.split]
    if any("\t" in lines[number - 1] for number in numbers):
        splits.append(_split_at_tabs)
    faults = []
    for split in splits:
        widths = [len(split(lines[number - 1])) for number in numbers]
        [(width, count)] = collections.Counter(widths).most_common(1)
        if count == len(numbers):
            return split, width
        odd = next(index for index, found in enumerate(widths) if found != width)
        faults.append((-count, numbers[odd], widths[odd], width))
    _, number, found, width = min(faults)
    raise InputError(
        f"{path}, line {number}: {found} columns, where most lines have {width}. A CoNLL file "
        "has one word a line, then its tags, and a blank line after each sentence."
    )
