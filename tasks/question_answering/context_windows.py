"""Examples for question answering: `[CLS] question [SEP] window [SEP]`, sliding over a context."""

import dataclasses
import functools

import numpy as np

from data.batches.examples import Example, build_inputs, num_special_tokens
from data.tokenization.tokenizer import Tokenizer


@dataclasses.dataclass(frozen=True, slots=True)
class Windows:
    """One question's windows. Each has an output at every token."""

    examples: list[Example]
    # The tokens of the context that each window holds.
    ranges: list[range]
    # The position in every window at which the context begins.
    offset: int
    # For each token of the context, its first character and the one after its last.
    characters: np.ndarray

    def aim_at(self, answer: tuple[int, int] | None) -> None:
        """Sets the targets. A window without the whole answer points at [CLS]."""
        first, last = -1, -1
        if answer:
            first = int(np.searchsorted(self.characters[:, 1], answer[0], side="right"))
            last = int(np.searchsorted(self.characters[:, 0], answer[1], side="left")) - 1
        for example, tokens in zip(self.examples, self.ranges, strict=True):
            shift = self.offset - tokens.start
            holds_answer = first <= last and first in tokens and last in tokens
            example.targets = (first + shift, last + shift) if holds_answer else (0, 0)

    def owners(self) -> np.ndarray:
        """Returns for each token the window in which it has the most context on its poorer side."""
        best = np.full(len(self.characters), -1.0)
        owners = np.zeros(len(self.characters), np.int32)
        for number, tokens in enumerate(self.ranges):
            left = np.arange(len(tokens))
            scores = np.minimum(left, left[::-1]) + 0.01 * len(tokens)
            better = scores > best[tokens.start : tokens.stop]
            best[left[better] + tokens.start] = scores[better]
            owners[left[better] + tokens.start] = number
        return owners


class WindowMaker:
    def __init__(
        self, tokenizer: Tokenizer, max_seq_length: int, doc_stride: int, max_query_length: int
    ) -> None:
        self._tokenizer = tokenizer
        self._num_special = num_special_tokens(tokenizer, is_pair=True)
        self._room = max_seq_length - self._num_special
        self._doc_stride = doc_stride
        self._max_query_length = min(max_query_length, self._room - 1)
        self._positions = np.arange(max_seq_length, dtype=np.int32)
        # The questions about a context come together, so it is tokenized once.
        self._encode_context = functools.lru_cache(1)(self._tokens_and_characters)

    def __call__(self, question: str, context: str) -> Windows:
        query = self._tokenizer.encode(question)[: self._max_query_length]
        tokens, characters = self._encode_context(context)
        room = self._room - len(query)
        ranges = [range(min(room, len(tokens)))]
        while ranges[-1].stop < len(tokens):
            start = ranges[-1].start + min(room, self._doc_stride)
            ranges.append(range(start, min(start + room, len(tokens))))
        examples = []
        for held in ranges:
            token_ids, segment_ids = build_inputs(
                self._tokenizer, query, tokens[held.start : held.stop]
            )
            examples.append(Example(token_ids, segment_ids, self._positions[: len(token_ids)]))
        return Windows(examples, ranges, len(query) + self._num_special - 1, characters)

    def _tokens_and_characters(self, context: str) -> tuple[list[int], np.ndarray]:
        found = self._tokenizer.encode_with_offsets(context)
        characters = np.array([token[1:] for token in found], np.int32).reshape(-1, 2)
        return [token.id for token in found], characters
