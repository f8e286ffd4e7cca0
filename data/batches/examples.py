"""An example as the model sees it, and the `[CLS] A [SEP] B [SEP]` layout."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterable, Sequence
from typing import TypeVar

import numpy as np

from core.errors import InputError, log
from data.tokenization.normalized import NormalizingTokenizer
from data.tokenization.tokenizer import Tokenizer
from data.tokenization.vocabulary import CLS, SEP

# Between the texts of one example, where they share a line.
PART_SEPARATOR = " ||| "

FIRST_TOKEN = np.zeros(1, np.int32)
# The longest text that is read whole.
MAX_CHARACTERS = 1_000_000
# Neighbours share this part of a window, so that a sentence is whole in one of the two.
_OVERLAP = 1 / 8

Item = TypeVar("Item")


@dataclasses.dataclass(slots=True)
class Example:
    """Token ids without padding, where the head reads them, and what it should say.

    An example is one sequence, or several in a row when `lengths` is given (the endings of a
    multiple-choice question, or a document's windows). `output_positions` indexes its tokens.
    Targets count equally unless `weights` is given.
    """

    token_ids: np.ndarray
    segment_ids: np.ndarray
    output_positions: np.ndarray
    targets: Sequence[float] | np.ndarray = ()
    weights: Sequence[float] | np.ndarray | None = None
    lengths: Sequence[int] | None = None
    # The tokens of its text that it leaves unread.
    num_cut: int = 0
    # Its sequences then run apart, and their outputs are pooled into one.
    is_document: bool = False

    def __len__(self) -> int:
        return len(self.token_ids)

    @classmethod
    def joined(cls, parts: Sequence["Example"], is_document: bool = False) -> "Example":
        """Returns one example of these sequences, each of which is read at its first token."""
        lengths = [len(part) for part in parts]
        return cls(
            np.concatenate([part.token_ids for part in parts]),
            np.concatenate([part.segment_ids for part in parts]),
            FIRST_TOKEN if is_document else np.cumsum([0, *lengths[:-1]]),
            lengths=lengths,
            num_cut=sum(part.num_cut for part in parts),
            is_document=is_document,
        )

    def sequences(self) -> list["Example"]:
        """Returns an example for each of its sequences."""
        if not self.lengths:
            return [self]
        ends = np.cumsum(self.lengths)[:-1]
        parts = zip(np.split(self.token_ids, ends), np.split(self.segment_ids, ends), strict=True)
        return [Example(ids, segments, FIRST_TOKEN) for ids, segments in parts]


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


def windows_of(tokens: list[Item], length: int, overlap: float = _OVERLAP) -> list[list[Item]]:
    """Returns the fewest windows that hold all the tokens. They are full, and evenly spread."""
    shared = int(length * overlap)
    count = math.ceil((len(tokens) - shared) / (length - shared)) if len(tokens) > length else 1
    starts = np.linspace(0, len(tokens) - length, count).round().astype(int)
    return [tokens[start : start + length] for start in starts]


def check_length(text: str) -> None:
    """Refuses a text that is too long to be read whole."""
    if len(text) > MAX_CHARACTERS:
        raise InputError(
            f"the text that starts {text[:40]!r} has {len(text):,} characters, and "
            f"{MAX_CHARACTERS:,} can be read. Split it."
        )


class TextEncoder:
    """Makes examples, read at [CLS], of a text or a pair.

    `long_text` says what becomes of one that does not fit: "head" keeps its start, and "head_tail"
    its first and last parts. "whole" gives one example of overlapping windows, and "windows" an
    example for each window. "passages" cuts a query, and pairs it with each window of a document.
    """

    def __init__(self, tokenizer: Tokenizer, max_seq_length: int, long_text: str = "head") -> None:
        self._tokenizer = tokenizer
        # A query or a context is the first text of many pairs in a row.
        self._encode_first = functools.lru_cache(1)(tokenizer.encode)
        self._max_seq_length = max_seq_length
        self._long_text = long_text
        self._num_texts = self._num_long = 0

    def __call__(self, texts: Sequence[str]) -> list[Example]:
        if self._long_text in ("whole", "passages"):
            for text in texts:
                check_length(text)
        first = self._encode_first(texts[0])
        second = self._tokenizer.encode(texts[1]) if len(texts) > 1 else []
        pairs = self._pairs(first, second)
        num_cut = len(first) + len(second) - sum(map(len, pairs[0]))
        self._num_texts += 1
        self._num_long += num_cut > 0
        if self._long_text in ("whole", "windows"):
            num_cut = 0
        elif self._long_text == "passages":
            num_cut = len(first) - len(pairs[0][0])
        examples = [
            Example(*build_inputs(self._tokenizer, a, b or None), FIRST_TOKEN, num_cut=num_cut)
            for a, b in pairs
        ]
        if self._long_text == "whole" and len(examples) > 1:
            return [Example.joined(examples, is_document=True)]
        return examples

    def place(self, query: str, document: str, window: int) -> tuple[int, int]:
        """Returns where in the document one of the pair's windows starts and ends."""
        tokens = self._tokenizer.encode_with_offsets(document)
        _, held = self._pairs(self._encode_first(query), tokens)[window]
        return held[0].start, held[-1].end

    def summarize(self, source: str) -> None:
        """Says how many of the texts since the last summary were too long."""
        if self._num_long:
            fate = "cut to" if self._long_text in ("head", "head_tail") else "read in windows of"
            log.info(
                f"{source}: {self._num_long} of {self._num_texts} texts were {fate} "
                f"--max_seq_length={self._max_seq_length}."
            )
        self._num_texts = self._num_long = 0

    def _pairs(self, first: list[int], second: list[Item]) -> list[tuple[list[int], list[Item]]]:
        """Returns what each sequence holds of the two texts."""
        room = self._max_seq_length - num_special_tokens(self._tokenizer, bool(second))
        if len(first) + len(second) <= room:
            return [(first, second)]
        first_length, second_length = fitted_lengths(len(first), len(second), room)
        if self._long_text == "passages":
            first = first[:first_length]
        firsts, seconds = self._parts(first, first_length), self._parts(second, second_length)
        # The side with fewer windows goes round again, so that every window of both is read.
        count = max(len(firsts), len(seconds))
        return [(firsts[n % len(firsts)], seconds[n % len(seconds)]) for n in range(count)]

    def _parts(self, tokens: list[Item], length: int) -> list[list[Item]]:
        if len(tokens) <= length or self._long_text == "head":
            return [tokens[:length]]
        if self._long_text == "head_tail":
            head = head_length(length)
            return [tokens[:head] + tokens[len(tokens) - (length - head) :]]
        return windows_of(tokens, length, 0 if self._long_text == "windows" else _OVERLAP)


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
    sequences = iter(encode_texts(pairs, NormalizingTokenizer(tokenizer), max_seq_length, source))
    return [Example.joined(list(itertools.islice(sequences, len(each)))) for _, each in questions]
