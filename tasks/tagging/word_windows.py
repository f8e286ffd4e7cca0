"""Examples for tagging: each word is read once, at its first token, in a window that fits."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from data.batches.examples import Example, build_inputs
from data.tokenization.tokenizer import Tokenizer
from data.tokenization.vocabulary import UNK


def encode_words(words: Sequence[str], tokenizer: Tokenizer) -> list[list[int]]:
    # Byte-level tokens hold the space before a word. A word of invisible characters has no tokens,
    # and still needs its tag.
    return [tokenizer.encode(f" {word}") or [tokenizer.vocab[UNK]] for word in words]


def word_windows(
    sentences: Sequence[Sequence[Sequence[int]]], tokenizer: Tokenizer, max_seq_length: int
) -> list[Example]:
    """Returns windows over some sentences in a row, each a list of its words' tokens.

    A window reads one sentence, or a part of a long one. The tokens on both sides fill the rest
    of it. Taken in order, the windows' output positions are all the words.
    """
    room = max_seq_length - 2
    words = [word for sentence in sentences for word in sentence]
    tokens = [piece for word in words for piece in word]
    starts = [0, *itertools.accumulate(map(len, words))]
    examples = []
    for first, last in _word_ranges(sentences, starts, room):
        spare = room - (starts[last] - starts[first])
        begin = max(0, min(starts[first] - max(spare, 0) // 2, len(tokens) - room))
        output_positions = np.array(starts[first:last], np.int32) - begin + 1
        examples.append(
            Example(*build_inputs(tokenizer, tokens[begin : begin + room]), output_positions)
        )
    return examples


def _word_ranges(
    sentences: Sequence[Sequence[Sequence[int]]], starts: list[int], room: int
) -> Iterator[tuple[int, int]]:
    """Yields the range of words that each window reads."""
    first = 0
    for end in itertools.accumulate(map(len, sentences)):
        # A part takes half the window, so that the words at its edges have context too.
        limit = room if starts[end] - starts[first] <= room else room // 2
        while first < end:
            last = first + 1
            while last < end and starts[last + 1] - starts[first] <= limit:
                last += 1
            yield first, last
            first = last
