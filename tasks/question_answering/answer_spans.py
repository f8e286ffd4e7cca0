"""From the start and end logits of a question's windows to its best answers."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tasks.common.logits import probabilities
from tasks.question_answering.context_windows import Windows

# The null odds of a question without any span: above every threshold, and still valid JSON.
_CERTAIN_ODDS = 1e9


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
