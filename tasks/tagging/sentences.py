"""What a tagging file is read into, whatever its layout."""

import dataclasses
import functools
import itertools
from collections.abc import Iterator, Sequence

from core.errors import escaped
from data.tokenization.words import Span
from tasks.tagging.chunks import OUTSIDE, Chunk

DOCUMENT_START = "-DOCSTART-"
LAYOUTS = (
    "run_ner reads CoNLL (a word and its tag on each line, and a blank line after each sentence); "
    "a table whose header names sentence, word and tag; rows of tokens and ner_tags; and texts "
    "with character spans, as Doccano, Prodigy and Label Studio export them."
)

Tags = list[list[str]]


@dataclasses.dataclass(frozen=True)
class Sentence:
    words: list[str]
    # As the file spells them. None when it has the words alone.
    tags: list[str] | None
    # Each word's.
    line_numbers: list[int]
    document: int
    # The raw text that the words were cut from, if the file has that.
    text: str | None = None
    # The words' places in that text.
    places: list[Span] | None = None
    # In a table, its first row as a spreadsheet numbers it.
    row: int | None = None

    @functools.cached_property
    def located_text(self) -> str:
        """The raw text or, where the file has none, the words with spaces between them."""
        return self.text or " ".join(word or " " for word in self.words)

    @functools.cached_property
    def word_places(self) -> list[Span]:
        """Where each word starts and ends in `located_text`."""
        starts = [0, *itertools.accumulate(len(word or " ") + 1 for word in self.words)]
        return self.places or [(start, after - 1) for start, after in itertools.pairwise(starts)]

    def in_characters(self, chunks: Sequence[Chunk]) -> list[Chunk]:
        """Returns chunks of words as chunks of the characters of `located_text`."""
        places = self.word_places
        return [Chunk(places[start][0], places[end - 1][1], kind) for start, end, kind in chunks]


@dataclasses.dataclass(frozen=True)
class TaggedFile:
    path: str
    sentences: list[Sentence]
    # Only a CoNLL file's.
    lines: list[str] | None = None

    def with_only(self, sentences: list[Sentence]) -> "TaggedFile":
        return self if len(sentences) == len(self.sentences) else TaggedFile(self.path, sentences)

    def all_tags(self) -> Iterator[str]:
        return (tag for sentence in self.sentences for tag in sentence.tags or ())

    def with_column(self, tags: Sequence[Sequence[str]], outside: str = OUTSIDE) -> Iterator[str]:
        """Yields the file as CoNLL, with these tags added as a last column."""
        if self.lines is None:
            yield from self._new_lines(tags)
            return
        added: dict[int, str] = {}
        for sentence, new_tags in zip(self.sentences, tags, strict=True):
            added.update(zip(sentence.line_numbers, new_tags, strict=True))
        is_tabbed = any("\t" in self.lines[number - 1] for number in added)
        for number, line in enumerate(self.lines, start=1):
            tag = outside if line.startswith(DOCUMENT_START) else added.get(number)
            yield line if tag is None else line + ("\t" if is_tabbed else " ") + tag

    def _new_lines(self, tags: Sequence[Sequence[str]]) -> Iterator[str]:
        for sentence, new_tags in zip(self.sentences, tags, strict=True):
            columns = filter(None, (sentence.words, sentence.tags, new_tags))
            for fields in zip(*columns, strict=True):
                yield "\t".join(map(escaped, fields))
            yield ""
