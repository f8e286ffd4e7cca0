"""From any number of verdicts to a spreadsheet, and to a summary whose size is bounded."""

import heapq
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from inference.error_analysis import ClassCounts, ErrorAnalysis, ExampleResult, Mark

Review = dict[str, Any]

_MISTAKES = 40
_CONFUSIONS = 20
_CLASSES = 200
_MAX_TEXT_LENGTH = 600
_MAX_LABEL_LENGTH = 120
_BEFORE_A_MARK = 150
# Confidence is counted in fine steps, which are joined for the calibration curve.
_STEPS, _CALIBRATION_BINS = 10_000, 10
_COVERAGES = (1.0, 0.95, 0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2, 0.1)


class ErrorSummary:
    """Go through `spreadsheet` first. It counts as it goes."""

    def __init__(self, analysis: ErrorAnalysis) -> None:
        self._findings = analysis
        self._num_rows = 0
        self._counts, self._rights, self._sums = ([0.0] * _STEPS for _ in range(3))
        self._worst: list[tuple[float, int, ExampleResult]] = []

    def spreadsheet(self) -> Iterator[Sequence[str]]:
        for verdict in self._findings.verdicts:
            is_number = verdict.is_right is None
            if not self._num_rows:
                texts = ["text", "text_pair"][: len(verdict.texts)]
                ends = ["error"] if is_number else ["confidence", "is_right"]
                yield ["row", *texts, "truth", "prediction", *ends]
            self._count(verdict)
            cells = [verdict.row, *verdict.texts, verdict.truth, verdict.guess]
            is_right = [] if is_number else ["yes" if verdict.is_right else "no"]
            yield [*cells, f"{verdict.weight:.4f}", *is_right]

    def review(self) -> Review:
        analysis = self._findings
        occurring = {name: each for name, each in analysis.classes.items() if any(each)}
        worst = heapq.nlargest(_CLASSES, occurring.items(), key=lambda each: _errors(each[1]))
        wrong = (each for each in analysis.confusions.items() if each[0][0] != each[0][1])
        confusions = heapq.nlargest(_CONFUSIONS, wrong, key=lambda each: each[1])
        return {
            "method": analysis.method,
            "num_rows": self._num_rows,
            "baseline": analysis.baseline._asdict(),
            "num_classes": len(occurring),
            "classes": [[_short(name), *counts] for name, counts in worst],
            "num_unpredicted": sum(not each.guessed for each in occurring.values()),
            "unpredicted_share": sum(each.true for each in occurring.values() if not each.guessed)
            / max(1, sum(each.true for each in occurring.values())),
            "confusions": [[*map(_short, pair), count] for pair, count in confusions],
            "mistakes": [_mistake(verdict) for *_, verdict in sorted(self._worst, reverse=True)],
            **self._confidence(),
        }

    def _count(self, verdict: ExampleResult) -> None:
        self._num_rows += 1
        weight = verdict.weight if np.isfinite(verdict.weight) else 0.0
        if not verdict.is_right:
            keep = heapq.heappush if len(self._worst) < _MISTAKES else heapq.heappushpop
            keep(self._worst, (weight, -self._num_rows, verdict))
        if verdict.is_right is not None:
            step = min(int(weight * _STEPS), _STEPS - 1)
            self._counts[step] += 1
            self._rights[step] += verdict.is_right
            self._sums[step] += weight

    def _confidence(self) -> Review:
        steps = np.array([self._counts, self._rights, self._sums])
        if not (total := steps[0].sum()):
            return {}
        bins = steps.reshape(3, _CALIBRATION_BINS, -1).sum(axis=2).T
        answered, right = np.cumsum(steps[:2, ::-1], axis=1)
        ends = dict.fromkeys(np.searchsorted(answered, np.multiply(_COVERAGES, total)).tolist())
        return {
            "calibration": [[sums / n, rights / n, int(n)] for n, rights, sums in bins if n],
            "calibration_error": float(np.abs(bins[:, 1] - bins[:, 2]).sum() / total),
            "coverage": [
                [answered[end] / total, right[end] / answered[end], (_STEPS - 1 - end) / _STEPS]
                for end in ends
            ],
        }


def _errors(counts: ClassCounts) -> tuple[int, int]:
    return counts.true + counts.guessed - 2 * counts.right, counts.true


def _short(label: str) -> str:
    return label if len(label) <= _MAX_LABEL_LENGTH else f"{label[:_MAX_LABEL_LENGTH]}…"


def _mistake(verdict: ExampleResult) -> Review:
    """Each text is a list of parts, each with what marks it, or None."""
    *others, last = verdict.texts
    sides = (verdict.true_marks, verdict.guessed_marks)
    shown = {
        "row": _short(verdict.row),
        "weight": verdict.weight,
        "texts": [_parts(text, [], 0) for text in (others if any(sides) else verdict.texts)],
        "truth": [[_short(verdict.truth), None]],
        "guess": [[_short(verdict.guess), None]],
    }
    differing = sorted(set(sides[0]) ^ set(sides[1]))
    for name, marks in zip(("truth", "guess"), sides, strict=True):
        if differing:
            first = next((mark for mark in differing if mark in marks), differing[0])
            shown[name] = _parts(last, marks, max(0, first[0] - _BEFORE_A_MARK))
    return shown


def _parts(text: str, marks: Sequence[Mark], start: int) -> list[list[str | None]]:
    """Of a long text, only a stretch from `start` on."""
    start = start if len(text) > _MAX_TEXT_LENGTH else 0
    end, place = min(len(text), start + _MAX_TEXT_LENGTH), start
    parts: list[list[str | None]] = [["…" * bool(start), None]]
    for first, after, label in itertools.takewhile(lambda mark: mark[0] < end, sorted(marks)):
        if first >= place:
            parts += [[text[place:first], None], [text[first : min(after, end)], _short(label)]]
            place = min(after, end)
    parts.append([text[place:end] + "…" * (end < len(text)), None])
    return [part for part in parts if part[0]]
