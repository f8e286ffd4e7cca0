"""A question's windows, `[CLS] question [SEP] context [SEP]`, and the answers in their logits."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from data.batches.examples import Example, build_inputs, num_special_tokens
from data.tokenization.normalized import NormalizingTokenizer
from data.tokenization.tokenizer import Tokenizer
from tasks.common.logits import probabilities

# The null odds of a question without any span: above every threshold, and still valid JSON.
_CERTAIN_ODDS = 1e9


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

    def set_targets(self, answer: tuple[int, int] | None) -> None:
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
        self._tokenizer = NormalizingTokenizer(tokenizer)
        self._num_special = num_special_tokens(tokenizer, is_pair=True)
        self._room = max_seq_length - self._num_special
        self._doc_stride = doc_stride
        self._max_query_length = min(max_query_length, self._room - 1)
        self._positions = np.arange(max_seq_length, dtype=np.int32)
        # The questions about a context come together, so it is tokenized once.
        self._encode_context = functools.lru_cache(1)(self._tokens_and_characters)

    def __call__(self, question: str, context: str) -> Windows:
        whole_query = self._tokenizer.encode(question)
        query = whole_query[: self._max_query_length]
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
        examples[0].num_cut = len(whole_query) - len(query)
        return Windows(examples, ranges, len(query) + self._num_special - 1, characters)

    def _tokens_and_characters(self, context: str) -> tuple[list[int], np.ndarray]:
        found = self._tokenizer.encode_with_offsets(context)
        characters = np.array([token[1:] for token in found], np.int32).reshape(-1, 2)
        return [token.id for token in found], characters


class Candidate(NamedTuple):
    """`context[start:end]`. The empty one stands for "no answer"."""

    text: str
    start: int
    end: int
    start_logit: float
    end_logit: float

    @property
    def score(self) -> float:
        return self.start_logit + self.end_logit


@dataclasses.dataclass(frozen=True)
class Ranking:
    """Distinct answers, the best first. There is always at least one."""

    candidates: list[Candidate]
    # How far the score of no answer is above the best span's. None if one must answer.
    null_odds: float | None

    def probabilities(self) -> list[float]:
        scores = np.array([candidate.score for candidate in self.candidates])
        return [float(probability) for probability in probabilities(scores)]

    def choice(self, threshold: float) -> int:
        """Returns the index of the answer to give."""
        # In float32, as the best threshold is printed, so that passing it back gives its score.
        abstains = self.null_odds is not None and np.float32(self.null_odds) > np.float32(threshold)
        is_empty = [not candidate.text for candidate in self.candidates]
        return is_empty.index(bool(abstains)) if abstains in is_empty else 0


def rank_answers(
    context: str,
    windows: Windows,
    logits: Sequence[np.ndarray],
    n_best_size: int,
    max_answer_length: int,
    allow_null: bool,
) -> Ranking:
    candidates = list(_spans(context, windows, logits, n_best_size, max_answer_length))
    # One window that finds an answer is enough, so the lowest null score counts.
    null = min(
        (Candidate("", 0, 0, *map(float, each[0])) for each in logits), key=lambda c: c.score
    )
    best_score = max((candidate.score for candidate in candidates), default=None)
    if allow_null or not candidates:
        candidates.append(null)
    distinct: dict[str, Candidate] = {}
    for candidate in sorted(candidates, key=lambda candidate: -candidate.score):
        # Both the null and the best span stay, since a threshold chooses between them.
        is_needed = allow_null and (not candidate.text or not any(distinct))
        if len(distinct) < n_best_size or is_needed:
            distinct.setdefault(candidate.text, candidate)
    odds = _CERTAIN_ODDS if best_score is None else float(np.float32(null.score - best_score))
    return Ranking(list(distinct.values()), odds if allow_null else None)


def _spans(
    context: str, windows: Windows, logits: Sequence[np.ndarray], top: int, max_length: int
) -> Iterator[Candidate]:
    owners = windows.owners()
    for number, (tokens, window_logits) in enumerate(zip(windows.ranges, logits, strict=True)):
        shift = tokens.start - windows.offset
        starts, ends = np.argsort(-window_logits, axis=0, kind="stable")[:top].T.tolist()
        rows = window_logits.tolist()
        for start in starts:
            if start + shift not in tokens or owners[start + shift] != number:
                continue
            for end in ends:
                if start <= end < start + max_length and end + shift in tokens:
                    first = windows.characters.item(start + shift, 0)
                    last = windows.characters.item(end + shift, 1)
                    # In a byte-level vocabulary, a token may be a mere space.
                    if (text := context[first:last]) and text == text.strip():
                        yield Candidate(text, first, last, rows[start][0], rows[end][1])
