"""A model's tags: learning them from files, checking other files, and decoding entities."""

import collections
import dataclasses
import functools
import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import Self

import numpy as np

from core.errors import InputError, listing, log
from data.tokenization.words import Span
from model_io.metadata import ModelMetadata
from tasks.common.logits import probabilities
from tasks.tagging.chunks import (
    OUTSIDE,
    OUTSIDE_SPELLINGS,
    USUAL,
    Chunk,
    Spelling,
    find_chunks,
    is_chunk_tag,
    mark_entities,
    retag,
    scheme_of,
    tags_at,
    viterbi,
)
from tasks.tagging.sentences import LAYOUTS, TaggedFile, Tags

_SECOND_TAG = re.compile(r"[,;|+ ]([BIESLU][-_].|O$)")
_BULLET = re.compile(r"[\W\d]*")
_NAME_THE_NUMBERS = "Name them in their order, as in --tag_names=O,B-PER,I-PER"
_OR_PLAIN = "If the tags mark no entities, pass --tag_kind=plain."


@dataclasses.dataclass(frozen=True)
class TagSet:
    """A model's tags. Without a `scheme`, which is that of the training file, they are plain.

    Entities in the usual spelling are learned in IOB2. Other tags are learned as they are
    written, so the labels show their spelling.
    """

    labels: tuple[str, ...]
    scheme: str | None
    multiline_entities: bool = False
    # Taggers from 0.1 and from elsewhere take each word's likeliest tag, as they were scored.
    uses_viterbi: bool = True

    @classmethod
    def of_model(cls, metadata: ModelMetadata, kind: str | None = None) -> Self:
        """Returns a stored model's tags. `kind` is the user's --tag_kind."""
        labels = metadata.labels or ()
        scheme = metadata.input_settings.get("tag_scheme")
        if kind is None and "tag_scheme" not in metadata.input_settings:  # Trained elsewhere.
            spelling = Spelling.of(labels)
            all_have_prefixes = spelling.joint and all(map(spelling.fits, labels))
            if all_have_prefixes and mark_entities(collections.Counter(labels)):
                kind = "entities"
        if kind:
            scheme = (scheme or "IOB2") if kind == "entities" else None
        is_from_0_1 = "tag_scheme" in metadata.input_settings
        is_multiline = metadata.input_settings.get("multiline_entities", is_from_0_1)
        has_units = metadata.input_settings.get("tag_units") is not None
        return cls(labels, scheme, is_multiline, has_units)

    @functools.cached_property
    def spelling(self) -> Spelling:
        return Spelling.of(self.labels)

    def spelling_of(self, file: TaggedFile) -> Spelling:
        counts = collections.Counter(file.all_tags())
        # One tag throughout, such as _, is a placeholder and no way to spell O.
        is_placeholder = len(counts) == 1 and counts.keys() <= set(OUTSIDE_SPELLINGS[1:])
        is_own = is_placeholder or counts.keys() <= set(self.labels)
        return self.spelling if is_own else Spelling.of(counts)

    def usual_labels(self, labels: list[str]) -> list[str]:
        return labels if self.spelling == USUAL else list(map(self.spelling.read, labels))

    def usual_tags(self, file: TaggedFile) -> Tags:
        """Returns the file's entity tags in the usual spelling."""
        read = functools.cache(self.spelling_of(file).read)
        return [list(map(read, tags)) for tags in tags_of(file)]

    def decode(self, scores: np.ndarray) -> np.ndarray:
        """Returns each word's label number, from the probabilities [words, labels]."""
        is_iob2 = self.scheme and self.spelling == USUAL
        if not (is_iob2 and self.uses_viterbi):
            return np.asarray(scores.argmax(axis=1))
        return viterbi(scores, self.labels)

    def scored_tags(self, file: TaggedFile) -> Tags:
        return self.usual_tags(file) if self.scheme else tags_of(file)

    def chunks(self, tags: Sequence[str]) -> list[Chunk]:
        """Returns the entities that tags in the usual spelling mark. A plain tag marks a word."""
        if self.scheme:
            return find_chunks(tags)
        return [Chunk(index, index + 1, tag) for index, tag in enumerate(tags)]

    def tags_at(self, places: Sequence[Span], marks: Sequence[Chunk]) -> list[str]:
        """Returns the tags of the words at these places: plain ones, or else in IOB2."""
        tags = tags_at(places, marks)
        return tags if self.scheme else [tag[len("B-") :] or tag for tag in tags]

    def marks(self, file: TaggedFile) -> list[list[Chunk]]:
        """Returns each sentence's entities as they were marked, in characters."""
        tagged = zip(file.sentences, self.scored_tags(file), strict=True)
        return [sentence.in_characters(self.chunks(tags)) for sentence, tags in tagged]

    def with_places(self, file: TaggedFile, places: Sequence[list[Span]]) -> TaggedFile:
        """Returns the file with other words, those at these places, and their tags."""
        if [each.word_places for each in file.sentences] == places:
            return file
        has_tags = file.sentences[0].tags is not None
        marks = self.marks(file) if has_tags else [[]] * len(places)
        sentences = []
        for sentence, own_places, own_marks in zip(file.sentences, places, marks, strict=True):
            text, own_places = sentence.located_text, own_places or sentence.word_places
            sentences.append(
                dataclasses.replace(
                    sentence,
                    words=[text[start:end] for start, end in own_places],
                    tags=self.tags_at(own_places, own_marks) if has_tags else None,
                    line_numbers=sentence.line_numbers[:1] * len(own_places),
                    text=text,
                    places=own_places,
                )
            )
        return TaggedFile(file.path, sentences)

    def gold(self, file: TaggedFile) -> Tags:
        """Returns the file's tags as the model's labels."""
        is_learned_as_written = self.spelling != USUAL
        if not self.scheme or (is_learned_as_written and self.spelling_of(file) == self.spelling):
            return tags_of(file)
        scheme = self.scheme
        if self.spelling == USUAL:
            scheme = scheme_of([[label] for label in self.labels if not label.startswith("I")])
        write = functools.cache(self.spelling.write)
        return [list(map(write, retag(tags, scheme))) for tags in self.usual_tags(file)]

    def unknown_tags(self, file: TaggedFile) -> list[str]:
        tags = dict.fromkeys(file.all_tags())
        if not self.scheme:
            labels = set(self.labels)
            return [tag for tag in tags if tag not in labels]
        types = {self.spelling.read(label)[1:] for label in self.labels}
        usual = zip(tags, map(self.spelling_of(file).read, tags), strict=True)
        return [tag for tag, read in usual if not (is_chunk_tag(read) and read[1:] in types)]


def tags_of(file: TaggedFile) -> Tags:
    if file.sentences[0].tags is None:
        raise InputError(
            f"{file.path} has no column of tags. See --word_column and --tag_column.\n{LAYOUTS}"
        )
    return [sentence.tags or [] for sentence in file.sentences]


def _place_of(tag: str, files: Sequence[TaggedFile]) -> str:
    return next(
        f"{file.path}, line {sentence.line_numbers[sentence.tags.index(tag)]}"
        for file in files
        for sentence in file.sentences
        if sentence.tags and tag in sentence.tags
    )


def learn_tags(files: Sequence[TaggedFile], kind: str | None = None) -> TagSet:
    """Returns the tags that the training files show. `kind` is the user's --tag_kind."""
    sentences = [tags for file in files for tags in tags_of(file)]
    counts = collections.Counter(tag for tags in sentences for tag in tags)
    if len(counts) < 2:
        raise InputError(
            f"{files[0].path}: every word has the tag {listing(counts)}. See --tag_column."
        )
    if kind is None and not mark_entities(counts):
        _check_plain_tags(files, counts)
        kind = "plain"
    if kind == "plain":
        return TagSet(tuple(sorted(counts)), None)

    spelling = Spelling.of(counts)
    _check_entity_tags(files, counts, spelling)
    usual = {tag: spelling.read(tag) for tag in counts}
    if kind is None:
        _refuse_look_alikes(files, counts, usual)
    scheme = scheme_of([usual[tag] for tag in tags] for tags in sentences)
    if not spelling.joint:
        log.info("The tags have no B- or I-, so a run of one is an entity. %s", _OR_PLAIN)
    if spelling != USUAL:
        return TagSet(tuple(sorted(counts)), scheme)
    suffixes = sorted({tag[1:] for tag in counts if tag != OUTSIDE})
    return TagSet((OUTSIDE, *(prefix + suffix for suffix in suffixes for prefix in "BI")), scheme)


def _check_plain_tags(files: Sequence[TaggedFile], counts: collections.Counter[str]) -> None:
    path, some = files[0].path, listing(counts, 5)
    if all(tag.removeprefix("-").isdecimal() for tag in counts):
        raise InputError(f"{path}: the tags are numbers ({some}). {_NAME_THE_NUMBERS}. {_OR_PLAIN}")
    words = {word for file in files for sentence in file.sentences for word in sentence.words}
    if len(counts) > len(words):
        raise InputError(
            f"{path} has more different tags ({some}) than words. Name their columns with "
            "--word_column and --tag_column or, if they are right, pass --tag_kind=plain."
        )
    log.info(
        "The tags (%s) mark no entities, so they are scored by accuracy. See --tag_kind.", some
    )


def _check_entity_tags(
    files: Sequence[TaggedFile], counts: collections.Counter[str], spelling: Spelling
) -> None:
    for tag in counts:
        if not spelling.fits(tag):
            example = " or ".join(dict.fromkeys(map(spelling.write, ("B-TYPE", "I-TYPE"))))
            fault = f"is not {spelling.outside}, {example}, as the others are. Correct it."
        elif spelling.joint and _SECOND_TAG.search(tag):
            fault = "is several tags, and a word can learn only one. Keep one."
        else:
            continue
        raise InputError(f"{_place_of(tag, files)}: the tag {tag!r} {fault}\n{_OR_PLAIN}")


def _refuse_look_alikes(
    files: Sequence[TaggedFile], counts: collections.Counter[str], usual: dict[str, str]
) -> None:
    commonest: dict[str, str] = {}
    for tag, _ in counts.most_common():
        kind = usual[tag][2:]
        key = unicodedata.normalize("NFKC", kind).casefold().rstrip(".")
        if commonest.setdefault(key, kind) != kind:
            raise InputError(
                f"{_place_of(tag, files)}: the type {kind!r} differs only in case or form from "
                f"{commonest[key]!r}.\nCorrect it or, if they are two, pass --tag_kind=entities."
            )


def check_tags_are_known(file: TaggedFile, tag_set: TagSet) -> None:
    tags_of(file)
    if unknown := tag_set.unknown_tags(file):
        are_numbers = all(tag.isdecimal() for tag in file.all_tags())
        way_out = _NAME_THE_NUMBERS if are_numbers else "Correct it, or see --tag_column"
        raise InputError(
            f"{_place_of(unknown[0], [file])}: the tag {unknown[0]!r} is not in the training data "
            f"({listing(tag_set.labels, 20)}). {way_out}."
        )


def holds_answers(file: TaggedFile, tag_set: TagSet) -> bool:
    """Tells whether a test file can be scored: its last column may hold placeholders instead."""
    placeholders = OUTSIDE_SPELLINGS if tag_set.scheme else (OUTSIDE,)
    tags = [tag for tag in file.all_tags() if tag not in placeholders]
    unknown = set(tag_set.unknown_tags(file))
    is_known = sum(tag not in unknown for tag in tags) > len(tags) / 2
    if tags and not is_known:
        log.info(
            f"{file.path} is not scored, as its tags ({listing(dict.fromkeys(tags), 5)}) are not "
            "the model's. See --tag_column and --tag_names."
        )
    return is_known


@dataclasses.dataclass(frozen=True)
class Entity:
    """A span that an `EntityTagger` found.

    Args:
        label: The entity's type, such as PER.
        text: What stands at `[start:end]` in the input, be that a string or a list of words.
        start: The offset of its first character or word.
        end: The offset after its last.
        score: The mean over its words of their tags' probabilities.

    Example:
        [(each.label, each.text) for each in model.predict("Orla left Oslo.")]
    """

    label: str
    text: str
    start: int
    end: int
    score: float


def split_at_lines(chunk: Chunk, text: str, places: Sequence[Span]) -> Iterator[Chunk]:
    """Cuts a chunk of words at blank lines and between a list's lines, but not in wrapped text."""
    first = chunk.start
    for index in range(chunk.start + 1, chunk.end):
        num_breaks = text.count("\n", places[index - 1][1], places[index][0])
        if num_breaks > 1 or (num_breaks and _is_in_list(text, places, first, index, chunk.end)):
            yield Chunk(first, index, chunk.type)
            first = index
    yield chunk._replace(start=first)


def _is_in_list(text: str, places: Sequence[Span], first: int, below: int, after: int) -> bool:
    """Tells whether the words from `first` to `after` fill the line of `below`, or that above."""
    start, end = places[first][0], places[after - 1][1]
    line_start = text.rfind("\n", 0, start) + 1
    line_end = text.find("\n", places[below][0])
    return bool(_BULLET.fullmatch(text, line_start, start)) or 0 <= line_end < end


def find_entities(
    source: str | list[str], places: Sequence[Span], logits: np.ndarray, tag_set: TagSet
) -> list[Entity]:
    """Decodes the logits of the words at these places. With plain tags, each word is a result."""
    scores = probabilities(logits)
    chosen = tag_set.decode(scores)
    labels = [tag_set.labels[index] for index in chosen]
    chunks = tag_set.chunks(tag_set.usual_labels(labels) if tag_set.scheme else labels)
    if isinstance(source, str) and not tag_set.multiline_entities:
        chunks = [part for chunk in chunks for part in split_at_lines(chunk, source, places)]
    entities = []
    for first, after, label in chunks:
        start, end = places[first][0], places[after - 1][1]
        text = source[start:end] if isinstance(source, str) else " ".join(source[start:end])
        score = float(scores[range(first, after), chosen[first:after]].mean())
        entities.append(Entity(label, text, start, end, score))
    return entities
