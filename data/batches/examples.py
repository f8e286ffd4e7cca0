"""An example as the model sees it, and the `[CLS] A [SEP] B [SEP]` layout."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterable, Sequence

import numpy as np

from core.errors import log
from data.tokenization.tokenizer import Tokenizer
from data.tokenization.vocabulary import CLS, SEP

# Between the texts of one example, where they share a line.
PART_SEPARATOR = " ||| "

FIRST_TOKEN = np.zeros(1, np.int32)


@dataclasses.dataclass(slots=True)
class Example:
    """Token ids without padding, where the head reads them, and what it should say.

    An example is one sequence, or several in a row when `lengths` is given (the endings of a
    multiple-choice question). `output_positions` indexes its tokens. Targets count equally unless
    `weights` is given.
    """

    token_ids: np.ndarray
    segment_ids: np.ndarray
    output_positions: np.ndarray
    targets: Sequence[float] | np.ndarray = ()
    weights: Sequence[float] | np.ndarray | None = None
    lengths: Sequence[int] | None = None

    def __len__(self) -> int:
        return len(self.token_ids)


def build_inputs(
    tokenizer: Tokenizer, first: Sequence[int], second: Sequence[int] | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the token ids and segment ids of `[CLS] A [SEP] B [SEP]` (section 3, figure 2)."""
    vocabulary = tokenizer.vocabulary
    pieces = first if second is None else [*first, *vocabulary.between_texts, *second]
    token_ids = [vocabulary.ids[CLS], *pieces, vocabulary.ids[SEP]]
    segment_ids = np.zeros(len(token_ids), np.int8)
    segment_ids[len(first) + 2 :] = vocabulary.second_segment
    return np.array(token_ids, np.int32), segment_ids


def num_special_tokens(tokenizer: Tokenizer, is_pair: bool) -> int:
    return 2 + len(tokenizer.vocabulary.between_texts) * is_pair


def fitted_lengths(first: int, second: int, room: int) -> tuple[int, int]:
    """Returns a pair's lengths once the longer (the second on a tie) is truncated to fit."""
    if first + second <= room:
        return first, second
    first = min(first, max(room - second, (room + 1) // 2))
    return first, room - first


class TextEncoder:
    """Makes examples, read at [CLS], of a text or a pair.

    `long_text` says what becomes of one that does not fit: "head" keeps its start, "head_tail"
    its first and last parts, and "windows" all of it, in several examples.
    """

    def __init__(self, tokenizer: Tokenizer, max_seq_length: int, long_text: str = "head") -> None:
        self._tokenizer = tokenizer
        # A query or a context is the first text of many pairs in a row.
        self._encode_first = functools.lru_cache(1)(tokenizer.encode)
        self._max_seq_length = max_seq_length
        self._long_text = long_text
        self._num_texts = self._num_long = 0

    def __call__(self, texts: Sequence[str]) -> list[Example]:
        first = self._encode_first(texts[0])
        second = self._tokenizer.encode(texts[1]) if len(texts) > 1 else []
        room = self._max_seq_length - num_special_tokens(self._tokenizer, bool(second))
        firsts, seconds = [first], [second]
        self._num_texts += 1
        if len(first) + len(second) > room:
            self._num_long += 1
            first_length, second_length = fitted_lengths(len(first), len(second), room)
            firsts, seconds = self._parts(first, first_length), self._parts(second, second_length)
        # The side with fewer windows goes round again, so that every window of both is read.
        count = max(len(firsts), len(seconds))
        pairs = ((firsts[n % len(firsts)], seconds[n % len(seconds)]) for n in range(count))
        return [
            Example(*build_inputs(self._tokenizer, a, b or None), FIRST_TOKEN) for a, b in pairs
        ]

    def summarize(self, source: str) -> None:
        """Says how many of the texts since the last summary were too long."""
        if self._num_long:
            fate = "read in windows of" if self._long_text == "windows" else "cut to"
            log.info(
                f"{source}: {self._num_long} of {self._num_texts} texts were {fate} "
                f"--max_seq_length={self._max_seq_length}."
            )
        self._num_texts = self._num_long = 0

    def _parts(self, pieces: list[int], length: int) -> list[list[int]]:
        if len(pieces) <= length or self._long_text == "head":
            return [pieces[:length]]
        if self._long_text == "head_tail":
            head = head_length(length)
            return [pieces[:head] + pieces[len(pieces) - (length - head) :]]
        # Full windows, spread evenly: they overlap a little, and none is a scrap.
        starts = np.linspace(0, len(pieces) - length, math.ceil(len(pieces) / length)).round()
        return [pieces[start : start + length] for start in starts.astype(int)]


def head_length(length: int) -> int:
    """Returns the part of `length` that "head_tail" gives to the start: a quarter, rounded up."""
    return (length + 3) // 4


def encode_texts(
    texts: Iterable[Sequence[str]], tokenizer: Tokenizer, max_seq_length: int, source: str
) -> list[Example]:
    """Returns an example for each text or pair. Long ones are truncated."""
    encoder = TextEncoder(tokenizer, max_seq_length)
    examples = [encoder(each)[0] for each in texts]
    encoder.summarize(source)
    return examples


def encode_choices(
    questions: Sequence[tuple[str, Sequence[str]]],
    tokenizer: Tokenizer,
    max_seq_length: int,
    source: str,
) -> list[Example]:
    """Returns an example for each question: a pair for every choice (section 4.4)."""
    pairs = ((context, choice) for context, choices in questions for choice in choices)
    sequences = iter(encode_texts(pairs, tokenizer, max_seq_length, source))
    examples = []
    for _, choices in questions:
        parts = list(itertools.islice(sequences, len(choices)))
        lengths = [len(part) for part in parts]
        token_ids = np.concatenate([part.token_ids for part in parts])
        segment_ids = np.concatenate([part.segment_ids for part in parts])
        starts = np.cumsum([0, *lengths[:-1]])
        examples.append(Example(token_ids, segment_ids, starts, lengths=lengths))
    return examples
