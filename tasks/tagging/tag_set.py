"""A model's tags: learning them from the training files, and checking other files by them."""

import collections
import dataclasses
import itertools
from collections.abc import Sequence

from core.errors import InputError, listing, log
from tasks.tagging.chunks import OUTSIDE, is_chunk_tag, mark_chunks, retag, scheme_of
from tasks.tagging.conll import ConllFile

Tags = list[list[str]]


@dataclasses.dataclass(frozen=True)
class TagSet:
    """A model's tags. Entities are learned in IOB2, whatever `scheme` their file has."""

    labels: tuple[str, ...]
    scheme: str | None

    def gold(self, file: ConllFile) -> Tags:
        """The file's tags as the model spells them."""
        own_scheme = scheme_of([[label] for label in self.labels if not label.startswith("I")])
        return [retag(tags, own_scheme) if self.scheme else tags for tags in tags_of(file)]

    def knows(self, tag: str) -> bool:
        if not self.scheme:
            return tag in self.labels
        return is_chunk_tag(tag) and any(label[1:] == tag[1:] for label in self.labels)


def tags_of(file: ConllFile) -> Tags:
    if file.sentences[0].tags is None:
        raise InputError(f"{file.path} has no column of tags. See --word_column and --tag_column.")
    return [sentence.tags or [] for sentence in file.sentences]


def _place_of(tag: str, files: Sequence[ConllFile]) -> str:
    return next(
        f"{file.path}, line {sentence.line_numbers[sentence.tags.index(tag)]}"
        for file in files
        for sentence in file.sentences
        if sentence.tags and tag in sentence.tags
    )


def learn_tags(files: Sequence[ConllFile]) -> TagSet:
    sentences = [tags for file in files for tags in tags_of(file)]
    counts = collections.Counter(itertools.chain.from_iterable(sentences))
    if len(counts) < 2:
        raise InputError(
            f"{files[0].path}: every word has the tag {listing(counts)}. See --tag_column."
        )
    if mark_chunks(counts):
        suffixes = sorted({tag[1:] for tag in counts if tag != OUTSIDE})
        labels = (OUTSIDE, *(prefix + suffix for suffix in suffixes for prefix in "BI"))
        return TagSet(labels, scheme_of(sentences))
    odd = [tag for tag in counts if not is_chunk_tag(tag)]
    num_typed = sum(count for tag, count in counts.items() if is_chunk_tag(tag) and "-" in tag)
    if odd and num_typed > sum(counts[tag] for tag in odd):
        raise InputError(
            f"{_place_of(odd[0], files)}: the tag {odd[0]!r} is not O, B-TYPE or I-TYPE, "
            "as the others are. Correct it."
        )
    log.info("The tags (%s) mark no entities, so they are scored by accuracy.", listing(counts, 5))
    return TagSet(tuple(sorted(counts)), None)


def check_tags_are_known(file: ConllFile, tag_set: TagSet) -> None:
    for tag in dict.fromkeys(itertools.chain.from_iterable(tags_of(file))):
        if not tag_set.knows(tag):
            raise InputError(
                f"{_place_of(tag, [file])}: the tag {tag!r} is not in the training data "
                f"({listing(tag_set.labels, 20)}). Correct it, or see --tag_column."
            )


def holds_answers(file: ConllFile, tag_set: TagSet) -> bool:
    """A test file's last column may be something else, or O throughout as a placeholder."""
    tags = [tag for sentence in file.sentences for tag in sentence.tags or () if tag != OUTSIDE]
    known = {tag: tag_set.knows(tag) for tag in set(tags)}
    return sum(known[tag] for tag in tags) > len(tags) / 2
