"""The units that a tagger labels: words, its tokenizer's tokens, or characters.

A model learns a tag at each unit's first token. It learns and predicts in the same units, so raw
text is read at the places where it was trained.
"""

import bisect
import dataclasses
import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple, Self

from core.errors import InputError, listing, log
from data.tokenization.normalized import normalize_with_sources
from data.tokenization.tokenizer import Tokenizer
from data.tokenization.vocabulary import UNK
from data.tokenization.words import Span, normalize
from model_io.metadata import ModelMetadata
from tasks.tagging.chunks import Chunk
from tasks.tagging.sentences import Sentence, TaggedFile
from tasks.tagging.tag_set import TagSet
from tasks.tagging.words import encode_words, find_characters, find_words, split_at

# The share of the entities that must start and end at the units' edges. Tokens are allowed more
# misses, since characters cost more than that: they are not what the encoder was pre-trained on.
_MIN_FIT = {"words": 0.995, "tokens": 0.97, "characters": 0.0}
# A few spans are selected carelessly. Where more cut such words, the offsets mean something else.
_MAX_CUT_SHARE = 0.2
_LATIN_LETTERS = re.compile("[A-Za-z][a-z]")
# Thai, Lao, Myanmar, Khmer, kana and Hangul, in which no space need follow a name.
_UNSPACED = re.compile(
    "[\u0e00-\u0eff\u1000-\u109f\u1100-\u11ff\u1780-\u17ff\u3040-\u30ff\uac00-\ud7af]"
)
# A Japanese particle, which a vocabulary may join to the name before it, as in 日本の.
_PARTICLE = re.compile("(?<![\u3040-\u309f])[のではがをにと]")
# SentencePiece's and byte-level BPE's token for a space that no entry starts with.
_LONE_SPACES = ("▁", "Ġ")


@dataclasses.dataclass(frozen=True)
class Units:
    """How a model cuts text.

    A model without a `kind` is from version 0.1 or from elsewhere. It reads a file's words as
    they are, and raw text in words.
    """

    kind: str | None
    tokenizer: Tokenizer

    @classmethod
    def of_model(cls, metadata: ModelMetadata, tokenizer: Tokenizer) -> Self:
        return cls(metadata.input_settings.get("tag_units"), tokenizer)

    def find(self, text: str) -> list[Span]:
        """Returns where each unit starts and ends."""
        if self.kind == "tokens":
            return split_at(self._tokens(text), _particles(text))
        return find_characters(text) if self.kind == "characters" else find_words(text)

    def encode(self, text: str, places: Sequence[Span]) -> list[list[int]]:
        """Returns the token ids at each place, be that a unit, several, or a part of one."""
        if self.kind is None:
            return encode_words(
                [normalize(text[start:end]) for start, end in places], self.tokenizer
            )
        in_context = self._tokens(text) if self.kind == "tokens" else {}
        starts = [start for start, _ in places]
        ids: list[list[int]] = [[] for _ in places]
        for start, end in split_at(self.find(text), starts):
            own = in_context.get((start, end)) or self._encode_alone(text[start:end])
            ids[bisect.bisect_right(starts, start) - 1] += own
        return [each or [self.tokenizer.vocab[UNK]] for each in ids]

    def to_learn(self, file: TaggedFile, tag_set: TagSet) -> TaggedFile:
        """Returns the file in units. One that an entity starts or ends in is cut there."""
        if self.kind is None:
            return file
        places = []
        for sentence, marks in zip(file.sentences, tag_set.marks(file), strict=True):
            edges = [edge for mark in marks for edge in (mark.start, mark.end)]
            places.append(split_at(self.find(sentence.located_text), edges))
        return tag_set.with_places(file, places)

    def to_score(self, file: TaggedFile, tag_set: TagSet) -> TaggedFile:
        """Returns the file as `predict` reads it: a raw text in units, and given words whole."""
        if file.sentences[0].text is not None:
            return tag_set.with_places(file, [self.find(s.located_text) for s in file.sentences])
        if self.kind is None:
            return file
        places = []
        for sentence in file.sentences:
            located = zip(sentence.words, sentence.word_places, strict=True)
            visible = [place for word, place in located if find_characters(word)]
            places.append(visible or sentence.word_places)
        return tag_set.with_places(file, places)

    def _tokens(self, text: str) -> dict[Span, list[int]]:
        """Returns the text's token ids by place. Tokens that share a character are one unit."""
        normalized, sources = normalize_with_sources(text)
        units: dict[Span, list[int]] = {}
        last_end = 0
        for token in self.tokenizer.encode_with_offsets(normalized):
            if token.start == token.end or self._is_space(token.id):
                continue
            start, end = sources[token.start][0], sources[token.end - 1][1]
            ids: list[int] = []
            if start < last_end:
                (start, _), ids = units.popitem()
            units[start, end], last_end = [*ids, token.id], end
        return units

    def _encode_alone(self, unit: str) -> list[int]:
        ids = self.tokenizer.encode(f" {normalize(unit)}")
        return list(itertools.filterfalse(self._is_space, ids))

    def _is_space(self, token_id: int) -> bool:
        return self.tokenizer.inv_vocab[token_id] in _LONE_SPACES


def _particles(text: str) -> list[int]:
    """Returns the offsets of the text's particles, whatever its Unicode form."""
    normalized, sources = normalize_with_sources(text)
    return [sources[each.start()][0] for each in _PARTICLE.finditer(normalized)]


class _Marked(NamedTuple):
    path: str
    sentence: Sentence
    marks: list[Chunk]


def choose_units(files: Sequence[TaggedFile], tag_set: TagSet, tokenizer: Tokenizer) -> str:
    """Returns the coarsest units in which the files' entities can be found in raw text."""
    marked = [
        _Marked(file.path, *each)
        for file in files
        for each in zip(file.sentences, tag_set.marks(file), strict=True)
    ]
    if _lacks_spaces([each.sentence for each in marked if each.sentence.text is None]):
        log.info("Raw text would not show where these words end, so characters are tagged.")
        return "characters"
    _check_offsets([each for each in marked if each.sentence.text is not None])
    total = sum(len(each.marks) for each in marked)
    for kind, min_fit in _MIN_FIT.items():
        units = Units(kind, tokenizer)
        num_fitting = sum(_num_fitting(each, units) for each in marked)
        if num_fitting >= min_fit * total:
            break
    log.info(f"It tags {kind}, and so can return {num_fitting:,} of {total:,} spans exactly.")
    return kind


def _lacks_spaces(segmented: Sequence[Sentence]) -> bool:
    """Tells whether sentences were cut into characters, or into words where no spaces stand."""
    words = [word for sentence in segmented for word in sentence.words]
    num_unspaced = sum(bool(_UNSPACED.search(word)) for word in words)
    are_characters = bool(words) and all(len(find_characters(word)) <= 1 for word in words)
    return are_characters or num_unspaced > (1 - _MIN_FIT["tokens"]) * len(words)


def _num_fitting(marked: _Marked, units: Units) -> int:
    places = units.find(marked.sentence.located_text)
    starts, ends = {start for start, _ in places}, {end for _, end in places}
    return sum(mark.start in starts and mark.end in ends for mark in marked.marks)


def _check_offsets(texts: Sequence[_Marked]) -> None:
    """Stops where spans such as "Osl" in "Oslo" are the rule, since finer units would hide it."""
    cut = []
    for path, sentence, marks in texts:
        text = sentence.located_text
        for start, end, _ in marks:
            if any(edge and _LATIN_LETTERS.match(text, edge - 1) for edge in (start, end)):
                cut.append((path, f"{text[start:end][:30]!r} on line {sentence.line_numbers[0]}"))
    total = sum(len(each.marks) for each in texts)
    if len(cut) > _MAX_CUT_SHARE * total:
        examples = listing([example for path, example in cut if path == cut[0][0]], 5)
        raise InputError(
            f"{cut[0][0]}: {len(cut)} of {total} spans cut a word: {examples}.\nOffsets count "
            "characters from 0, up to but without the end. Correct them or, if they are right, "
            "pass --tag_units=characters."
        )
