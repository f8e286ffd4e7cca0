"""Sentence pairs for next-sentence prediction (section 3.1, task 2), and single segments.

These are generators, and their caller masks each result before it asks for the next. That keeps
the draws from `rng` in the original's order.
"""

import itertools
import random
from collections.abc import Iterator, Sequence
from typing import NamedTuple

# Sentences of token ids.
Document = Sequence[Sequence[int]]

_TRIES_FOR_ANOTHER_DOCUMENT = 10


class Segments(NamedTuple):
    first: list[int]
    second: list[int] | None = None
    # None for a single segment.
    is_random_next: bool | None = None


def sentence_pairs(
    documents: Sequence[Document],
    index: int,
    room: int,
    short_seq_prob: float,
    rng: random.Random,
) -> Iterator[Segments]:
    """Yields a document's pairs of up to `room` tokens. Half are NotNext (appendix A.1)."""
    document = documents[index]
    target = _target_length(room, short_seq_prob, rng)
    start = 0
    while start < len(document):
        end = _end_of_run(document, start, target)
        is_lone_sentence = end - start == 1
        middle = start + (1 if is_lone_sentence else rng.randint(1, end - start - 1))
        first = _joined(document[start:middle])
        is_random_next = is_lone_sentence or rng.random() < 0.5
        if is_random_next:
            second = _random_run(documents, index, target - len(first), rng)
            start = middle  # The sentences that went unused begin the next pair.
        else:
            second = _joined(document[middle:end])
            start = end
        yield Segments(*_trimmed(first, second, room, rng), is_random_next)


def single_segments(
    document: Document, max_seq_length: int, short_seq_prob: float, rng: random.Random
) -> Iterator[Segments]:
    """Yields a document in runs of whole sentences. Only a sentence too long is divided."""
    room = max_seq_length - 2
    target = _target_length(room, short_seq_prob, rng)
    run: list[int] = []
    for sentence in document:
        for start in range(0, len(sentence), room):
            part = sentence[start : start + room]
            if run and len(run) + len(part) > target:
                yield Segments(run)
                run = []
            run += part
    yield Segments(run)


def _target_length(room: int, short_seq_prob: float, rng: random.Random) -> int:
    # Some are short, as the texts of fine-tuning are.
    return rng.randint(min(2, room), room) if rng.random() < short_seq_prob else room


def _joined(sentences: Document) -> list[int]:
    return list(itertools.chain.from_iterable(sentences))


def _end_of_run(document: Document, start: int, target: int) -> int:
    """Returns where the sentences from `start` reach `target` tokens, taking at least one."""
    end, length = start + 1, len(document[start])
    while end < len(document) and length < target:
        length += len(document[end])
        end += 1
    return end


def _random_run(
    documents: Sequence[Document], avoided: int, target: int, rng: random.Random
) -> list[int]:
    for _ in range(_TRIES_FOR_ANOTHER_DOCUMENT):
        index = rng.randrange(len(documents))
        if index != avoided:
            break
    document = documents[index]
    start = rng.randrange(len(document))
    return _joined(document[start : _end_of_run(document, start, target)])


def _trimmed(
    first: list[int], second: list[int], room: int, rng: random.Random
) -> tuple[list[int], list[int]]:
    """Truncates the pair: the longer side loses a token from either end, until both fit."""
    starts, lengths = [0, 0], [len(first), len(second)]
    for _ in range(sum(lengths) - room):
        side = int(lengths[0] <= lengths[1])
        starts[side] += rng.random() < 0.5
        lengths[side] -= 1
    return first[starts[0] :][: lengths[0]], second[starts[1] :][: lengths[1]]
