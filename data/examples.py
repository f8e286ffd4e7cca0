"""An example as the model sees it, and the `[CLS] A [SEP] B [SEP]` layout."""

import dataclasses
import itertools
from collections.abc import Iterable, Sequence

import numpy as np

from data.errors import log
from data.tokenizer import Tokenizer
from data.vocabulary import CLS, SEP

FIRST_TOKEN = np.zeros(1, np.int32)


@dataclasses.dataclass(slots=True)
class Example:
    """Token ids without padding, where the head reads them, and what it should say.

    An example is one sequence, or several in a row when `lengths` is given (the endings of a
    multiple-choice question). `reads` indexes its tokens. Targets count equally unless
    `weights` is given.
    """

    token_ids: np.ndarray
    segment_ids: np.ndarray
    reads: np.ndarray
    targets: Sequence[float] | np.ndarray = ()
    weights: np.ndarray | None = None
    lengths: Sequence[int] | None = None

    def __len__(self) -> int:
        return len(self.token_ids)


def lay_out(
    tokenizer: Tokenizer, first: Sequence[int], second: Sequence[int] | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The token ids and segment ids of one text or a pair."""
    separator = tokenizer.vocab[SEP]
    token_ids = [tokenizer.vocab[CLS], *first, separator]
    if second is not None:
        token_ids += [*second, separator]
    segment_ids = np.zeros(len(token_ids), np.int8)
    segment_ids[len(first) + 2 :] = 1
    return np.array(token_ids, np.int32), segment_ids


def fitted_lengths(first: int, second: int, room: int) -> tuple[int, int]:
    """What remains when the longer side loses a token (the second on a tie) until both fit."""
    if first + second <= room:
        return first, second
    first = min(first, max(room - second, (room + 1) // 2))
    return first, room - first


def encode_texts(
    texts: Iterable[Sequence[str]], tokenizer: Tokenizer, max_seq_length: int, source: str
) -> list[Example]:
    """An example, read at [CLS], for each text or pair. Long ones lose their ends."""
    examples = []
    num_cut = 0
    for first_text, *rest in texts:
        first = tokenizer.encode(first_text)
        second = tokenizer.encode(rest[0]) if rest else []
        room = max_seq_length - (3 if second else 2)
        keep_first, keep_second = fitted_lengths(len(first), len(second), room)
        num_cut += len(first) + len(second) > room
        ids = lay_out(tokenizer, first[:keep_first], second[:keep_second] if second else None)
        examples.append(Example(*ids, FIRST_TOKEN))
    if num_cut:
        log.info(
            "%s: %d of %d texts were cut to --max_seq_length=%d.",
            *(source, num_cut, len(examples), max_seq_length),
        )
    return examples


def encode_choices(
    questions: Sequence[tuple[str, Sequence[str]]],
    tokenizer: Tokenizer,
    max_seq_length: int,
    source: str,
) -> list[Example]:
    """An example for each context and its choices: a pair for every choice, read at its [CLS]."""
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
