"""From any number of results to a spreadsheet, and to a summary whose size is bounded."""

import heapq
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from inference.error_analysis import ClassCounts, ErrorAnalysis, ExampleResult, Mark

Review = dict[str, Any]

_MAX_MISTAKES = 40
_MAX_CONFUSIONS = 20
_MAX_CLASSES = 200
_MAX_TEXT_LENGTH = 600
_MAX_LABEL_LENGTH = 120
_BEFORE_A_MARK = 150
# Confidence is counted in fine steps, which are joined for the calibration curve.
_STEPS, _CALIBRATION_BINS = 10_000, 10
_COVERAGES = (1.0, 0.95, 0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2, 0.1)


class ErrorSummary:
    """Summarizes an analysis. Read `spreadsheet` before `review`: it counts as it goes."""

    def __init__(self, analysis: ErrorAnalysis) -> None:
        self._analysis = analysis
        self._num_rows, self._has_entities = 0, False
        self._counts, self._rights, self._sums = ([0.0] * _STEPS for _ in range(3))
        self._worst: list[tuple[float, int, ExampleResult]] = []

    def spreadsheet(self) -> Iterator[Sequence[str]]:
        for result in self._analysis.results:
            is_number = result.is_right is None
            if not self._num_rows:
                texts = ["text", "text_pair"][: len(result.texts)]
                ends = ["error"] if is_number else ["confidence", "is_right"]
                yield ["row", *texts, "truth", "prediction", *ends]
            self._count(result)
            cells = [result.row, *result.texts, result.truth, result.prediction]
            is_right = [] if is_number else ["yes" if result.is_right else "no"]
            figure = _figure(result)
            yield [*cells, "" if figure is None else f"{figure:.4f}", *is_right]

    def review(self) -> Review:
        analysis = self._analysis
        occurring = {name: each for name, each in analysis.classes.items() if any(each)}
        worst = heapq.nlargest(_MAX_CLASSES, occurring.items(), key=lambda each: _errors(each[1]))
        wrong = (each for each in analysis.confusions.items() if each[0][0] != each[0][1])
        confusions = heapq.nlargest(_MAX_CONFUSIONS, wrong, key=lambda each: each[1])
        return {
            "method": analysis.method,
            "num_rows": self._num_rows,
            "has_entities": self._has_entities,
            "is_calibration_set": analysis.is_calibration_set,
            "baseline": analysis.baseline._asdict(),
            "num_classes": len(occurring),
            "classes": [[_short(name), *counts] for name, counts in worst],
            "num_unpredicted": sum(not each.predicted for each in occurring.values()),
            "unpredicted_share": sum(
                each.support for each in occurring.values() if not each.predicted
            )
            / max(1, sum(each.support for each in occurring.values())),
            "confusions": [[*map(_short, pair), count] for pair, count in confusions],
            "mistakes": [_mistake(result) for *_, result in sorted(self._worst, reverse=True)],
            **self._confidence(),
        }

    def _count(self, result: ExampleResult) -> None:
        self._num_rows += 1
        weight = result.weight if np.isfinite(result.weight) else 0.0
        if not result.is_right:
            keep = heapq.heappush if len(self._worst) < _MAX_MISTAKES else heapq.heappushpop
            keep(self._worst, (weight, -self._num_rows, result))
        if result.is_right is None:
            return
        self._has_entities = result.entities is not None
        answers = [(weight, result.is_right)] if result.entities is None else result.entities
        for confidence, is_right in answers:
            step = min(int(confidence * _STEPS), _STEPS - 1)
            self._counts[step] += 1
            self._rights[step] += is_right
            self._sums[step] += confidence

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


def _figure(result: ExampleResult) -> float | None:
    """Returns a row's confidence or error. A tagged sentence has its lowest entity score."""
    if result.entities is None:
        return result.weight
    return min((score for score, _ in result.entities), default=None)


def _errors(counts: ClassCounts) -> tuple[int, int]:
    return counts.support + counts.predicted - 2 * counts.true_positives, counts.support


def _short(label: str) -> str:
    return label if len(label) <= _MAX_LABEL_LENGTH else f"{label[:_MAX_LABEL_LENGTH]}…"


def _mistake(result: ExampleResult) -> Review:
    """Describes a mistake. Each text is a list of parts, each with what marks it, or None."""
    *others, last = result.texts
    sides = (result.true_marks, result.predicted_marks)
    shown = {
        "row": _short(result.row),
        "weight": _figure(result),
        "texts": [_parts(text, [], 0) for text in (others if any(sides) else result.texts)],
        "truth": [[_short(result.truth), None]],
        "guess": [[_short(result.prediction), None]],
    }
    differing = sorted(set(sides[0]) ^ set(sides[1]))
    for name, marks in zip(("truth", "guess"), sides, strict=True):
        if differing:
            first = next((mark for mark in differing if mark in marks), differing[0])
            shown[name] = _parts(last, marks, max(0, first[0] - _BEFORE_A_MARK))
    return shown


def _parts(text: str, marks: Sequence[Mark], start: int) -> list[list[str | None]]:
    """Cuts a text at its marks. Of a long text, it keeps only a stretch from `start` on."""
    start = start if len(text) > _MAX_TEXT_LENGTH else 0
    end, place = min(len(text), start + _MAX_TEXT_LENGTH), start
    parts: list[list[str | None]] = [["…" if start else "", None]]
    for first, after, label in itertools.takewhile(lambda mark: mark[0] < end, sorted(marks)):
        if first >= place:
            parts += [[text[place:first], None], [text[first : min(after, end)], _short(label)]]
            place = min(after, end)
    parts.append([text[place:end] + ("…" if end < len(text) else ""), None])
    return [part for part in parts if part[0]]
