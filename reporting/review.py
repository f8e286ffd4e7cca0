"""From any number of results to a spreadsheet, and to a summary whose size is bounded."""

import heapq
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from core.errors import listing
from inference.error_analysis import ClassCounts, ErrorAnalysis, ExampleResult, Mark

Review = dict[str, Any]

_MAX_MISTAKES = 40
_MAX_CONFUSIONS = 20
_MAX_CLASSES = 200
_MAX_TEXT_LENGTH = 600
_MAX_LABEL_LENGTH = 120
_BEFORE_A_MARK = 150
_CALIBRATION_BINS = 10
_UNANSWERED_SHARES = (0.0, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
# Most of the rows out of scope are refused within the first few.
_FINER_SHARES = (0.005, 0.01, 0.02, 0.03)


def spreadsheet(results: Sequence[ExampleResult]) -> Iterator[Sequence[str]]:
    """Yields a header, and a row for each result."""
    is_number = results[0].is_right is None
    texts = ["text", "text_pair"][: len(results[0].texts)]
    ends = ["error"] if is_number else ["confidence", "is_right"]
    yield ["row", *texts, "truth", "prediction", *ends]
    for each in results:
        figure = "" if _figure(each) is None else f"{_figure(each):.4f}"
        is_right = [] if is_number else ["yes" if each.is_right else "no"]
        yield [each.row, *each.texts, each.truth, each.prediction, figure, *is_right]


def summarize(analysis: ErrorAnalysis) -> Review:
    """Returns the content of review.json."""
    results = analysis.results
    classes = {name: each for name, each in analysis.classes.items() if any(each)}
    worst = heapq.nlargest(_MAX_CLASSES, classes.items(), key=lambda each: _errors(each[1]))
    unknown = {name: classes[name].support for name in analysis.unknown_labels}
    learned = (each for name, each in classes.items() if name not in unknown)
    unpredicted = [each.support for each in learned if not each.predicted]
    confusions = (each for each in analysis.confusions.items() if each[0][0] != each[0][1])
    commonest = heapq.nlargest(_MAX_CONFUSIONS, confusions, key=lambda each: each[1])
    wrong = (each for each in results if not each.is_right)
    mistakes = heapq.nlargest(_MAX_MISTAKES, wrong, key=lambda each: each.weight)
    return {
        "method": analysis.method,
        "num_rows": len(results),
        "has_entities": results[0].entities is not None,
        "is_calibration_set": analysis.is_calibration_set,
        "baseline": analysis.baseline._asdict(),
        "interval": analysis.interval,
        "num_classes": len(classes),
        "classes": [[_short(name), *counts] for name, counts in worst],
        "unknown_labels": listing(map(_short, unknown)),
        "num_unknown_rows": sum(unknown.values()),
        "num_unpredicted": len(unpredicted),
        "unpredicted_share": sum(unpredicted) / max(1, ClassCounts.total(classes.values()).support),
        "confusions": [[*map(_short, pair), count] for pair, count in commonest],
        "mistakes": list(map(_mistake, mistakes)),
        **_calibration(results),
    }


def _calibration(results: Sequence[ExampleResult]) -> Review:
    """Compares the confidences with the share that is right, in bins and above thresholds."""
    outside = np.array([each.weight for each in results if each.is_out_of_scope])
    rows = (each for each in results if each.entities is None and not each.is_out_of_scope)
    answers = [(each.weight, each.is_right or each.is_right_if_answered) for each in rows]
    answers += (entity for each in results for entity in each.entities or ())
    if not answers or results[0].is_right is None:
        return {}
    confidences, rights = np.nan_to_num(np.array(answers, float)).T
    # Out of scope, any label is wrong.
    curve = _by_confidence(np.append(confidences, outside), np.pad(rights, (0, len(outside))))
    error = sum(abs(said - right) * n for said, right, n in curve) / (len(answers) + len(outside))
    # Rounded down to the digits that the page shows, so that a threshold works as it is printed.
    floors = np.floor(confidences * 10_000) / 10_000
    shares = (*_UNANSWERED_SHARES, *_FINER_SHARES) if len(outside) else _UNANSWERED_SHARES
    places = np.multiply(shares, len(answers)).astype(int)
    thresholds = np.unique(np.sort(floors)[places]).tolist()
    return {
        "calibration": curve,
        "calibration_error": error,
        "coverage": [[np.mean(floors >= t), rights[floors >= t].mean(), t] for t in thresholds],
        "let_in": [np.mean(outside >= t) for t in thresholds] if len(outside) else [],
    }


def _by_confidence(confidences: np.ndarray, rights: np.ndarray) -> list[list[float]]:
    """Returns each bin's mean confidence, share right and size."""
    bins = np.minimum(confidences * _CALIBRATION_BINS, _CALIBRATION_BINS - 1).astype(int)
    groups = [bins == each for each in np.unique(bins)]
    return [[confidences[each].mean(), rights[each].mean(), int(each.sum())] for each in groups]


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
        "truth": [[_short(result.truth), None]] if result.truth else [],
        "guess": [[_short(result.prediction), None]] if result.prediction else [],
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
