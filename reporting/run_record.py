"""What a run's folder tells of the run: its figures, their caveats, and what went wrong."""

import contextlib
import dataclasses
import json
import math
import os
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from core import filesystem
from core.errors import InputError
from core.files import read_chunks, write_json
from core.json_text import read_json
from inference.evaluation import (
    RESULTS_FILE,
    TEST_SCORES_FILE,
    Estimates,
    Scores,
    read_results,
    shown,
)
from inference.intervals import Interval
from model_io.hub import public_name
from model_io.metadata import ModelMetadata
from reporting.review import Review
from reporting.score_names import TAGGED, ScoreName, score_name, split_name

METRICS_FILE = "metrics.jsonl"
REVIEW_FILE = "review.json"
INTERVALS_FILE = "intervals.json"

Curve = list[tuple[float, float]]

# Of the way from the baseline to a perfect score.
_MIN_PROGRESS = 0.1
# Of the rows. Rare classes go unpredicted in any run.
_MAX_UNPREDICTED = 0.05
_MIN_LOSSES = 10
# A model that follows the true values this well has learned, whatever its error.
_MIN_CORRELATION = 0.3
# From the run's fourth fifth to its last.
_FAST_FALL = 0.08
# Of the first loss. Below it, a further fall is mostly memorising.
_STILL_HIGH = 0.35

_TRAIN_MORE = (
    "Raise --num_train_epochs or --learning_rate, with --optimizer=adamw, or let `bertkit train` "
    "choose them."
)


@dataclasses.dataclass(frozen=True)
class RunRecord:
    name: str
    metadata: ModelMetadata
    scores: Scores
    # By the figure's name, its value at each step that has one.
    curves: dict[str, Curve]
    review: Review | None
    intervals: dict[str, Interval]
    # Whether its dev scores are from a file other than the dev set of its training.
    has_new_rows: bool = False

    @classmethod
    def read(cls, folder: str) -> Self:
        def present(*names: str) -> list[str]:
            return list(filter(filesystem.isfile, (os.path.join(folder, name) for name in names)))

        metadata, scores = ModelMetadata.read(folder) or ModelMetadata(), Scores()
        for path in present(TEST_SCORES_FILE, RESULTS_FILE):
            try:
                found = read_results(path)
            except ValueError as error:
                raise InputError(f"{path} has a line that is not `name = number`.") from error
            # A run that was continued without this split still holds the earlier model's scores.
            if found.pop("global_step", math.inf) >= (metadata.global_step or 0):
                scores = found | scores
        scores.pop("loss", None)
        curves = next(map(_curves, present(METRICS_FILE)), {})
        review = next(map(read_json, present(REVIEW_FILE)), None)
        # An interval that was stored with another value is an earlier model's.
        intervals = {
            name: (each["low"], each["high"])
            for name, each in _stored_intervals(folder).items()
            if math.isclose(each["score"], scores.get(name, math.nan), rel_tol=1e-6)
        }
        return cls(folder, metadata, scores, curves, review, intervals)

    def name_of(self, key: str) -> ScoreName:
        """Names one of the run's scores. Its other scores tell which kind of model it is."""
        traits = {split_name(other)[0] for other in (*self.scores, *self.curves)}
        if "precision" in traits or (self.review and self.review.get("has_entities")):
            traits.add(TAGGED)
        return score_name(key, traits)

    @property
    def settings(self) -> dict[str, Any]:
        run = self.metadata.run or {}
        start = "random weights" if run else None
        if run.get("start"):
            start = public_name(run["start"]["name"])
        settings = {"task": self.metadata.task, "start": start, **run.get("settings", {})}
        return {
            name: value
            for name, value in settings.items()
            if value and not isinstance(value, dict) and name != "held_out"
        }


def named_apart(runs: Sequence[RunRecord]) -> list[RunRecord]:
    """Names each run by as little of its folder's path as tells it from the others."""
    folders = [os.path.abspath(run.name) for run in runs]
    parent = os.path.commonpath(list(map(os.path.dirname, folders)))
    names = (os.path.relpath(folder, parent) for folder in folders)
    return [dataclasses.replace(run, name=name) for run, name in zip(runs, names, strict=True)]


def write_intervals(folder: str, estimates: Estimates) -> None:
    """Adds to the folder's intervals, since its dev and test sets may be scored apart."""
    if not estimates:
        return
    stored = _stored_intervals(folder)
    for name, estimate in estimates.items():
        low, high = estimate.interval()
        stored[name] = {"score": estimate.value, "low": low, "high": high}
    write_json(os.path.join(folder, INTERVALS_FILE), stored)


def _stored_intervals(folder: str) -> dict[str, dict[str, float]]:
    path = os.path.join(folder, INTERVALS_FILE)
    return read_json(path) if filesystem.isfile(path) else {}


def _curves(path: str) -> dict[str, Curve]:
    curves: dict[str, dict[float, float]] = {}
    for line in b"".join(read_chunks(path)).splitlines():
        with contextlib.suppress(ValueError, KeyError, TypeError, AttributeError):  # After a kill.
            figures = json.loads(line)
            step = float(figures.pop("step"))
            for name, value in figures.items():
                curves.setdefault(name, {})[step] = float(value)
    return {name: sorted(curve.items()) for name, curve in curves.items() if curve}


def diagnose(run: RunRecord) -> list[str]:
    """Returns warnings that the model has not learned, each with what to change."""
    warnings = []
    if review := run.review:
        if count := review.get("num_unknown_rows"):
            warnings.append(
                f"the model lacks the labels of {count:,} rows, which count as wrong: "
                f"{review['unknown_labels']}. If one means no class, pass --out_of_scope_label."
            )
        known = review["baseline"]
        gain, room = (known[name] - known["rule_score"] for name in ("score", "perfect"))
        if room < 0 < gain and run.scores.get("eval_pearson", 0) > _MIN_CORRELATION:
            warnings.append(
                "the model's numbers follow the file's, but on another scale, as a cross-encoder's "
                "do. Judge it by the correlations, and not by its errors."
            )
        elif room and not gain / room >= _MIN_PROGRESS:
            warnings.append(
                f"the model has learned little: its {known['metric']} is {known['score']:.3g}, "
                f"and {known['rule']} gets {known['rule_score']:.3g}. {_TRAIN_MORE} If the loss "
                "did not fall at all, lower the learning rate instead, and check the labels."
            )
        if review["unpredicted_share"] > _MAX_UNPREDICTED:
            warnings.append(
                f"{review['num_unpredicted']:,} of {review['num_classes']:,} classes are never "
                f"predicted. {_TRAIN_MORE} Rare classes need more examples."
            )
    is_fine_tuning = bool(run.metadata.run and run.metadata.run["data"])
    if is_fine_tuning and _falls_fast(run.curves.get("loss", [])):
        warnings.append(f"the loss was still falling fast when training ended. {_TRAIN_MORE}")
    return warnings


def caveats(run: RunRecord) -> list[str]:
    """Says which scores come from rows that the run was trained or fitted on, or read in part."""
    notes, dev_part = [], "file's" if run.has_new_rows else "dev"
    for name, count in run.scores.items():
        part = "test" if name.startswith("test_") else dev_part
        if "rows_in_training" in name:
            notes.append(f"{count:,.0f} of the {part} rows are also in the training data.")
            prefix, _, suffix = name.partition("rows_in_training")
            unseen = {
                key.removeprefix(prefix).removesuffix(f"_unseen{suffix}"): score
                for key, score in run.scores.items()
                if key.startswith(prefix) and key.endswith(f"_unseen{suffix}")
            }
            notes[-1] += f" Without them: {shown(unseen)}." if unseen else ""
        if "rows_calibrated_on" in name:
            notes.append(
                f"The probabilities were fitted on the {part} rows, which lowers the loss."
            )
            if run.metadata.thresholds:
                notes[-1] += " For F1 and accuracy, the thresholds were cross-validated."
        if name.endswith("rows_choosing_threshold"):
            notes.append(
                f"The {part} rows chose the threshold, --min_confidence. For their scores it was "
                "cross-validated."
            )
        if "share_read" in name:
            percent = math.floor(1000 * count) / 10
            notes.append(f"{percent}% of the {part} rows' text was read. The rest was cut off.")
        if name.endswith("best_f1"):
            notes.append(
                f"Best F1 uses the threshold that is best for the {part} rows themselves. "
                "Cross-validated F1 does not."
            )
    if run.scores and run.settings.get("long_text") in ("whole", "windows"):
        notes.append("100% of the text was read, long texts in windows.")
    if run.scores and run.settings.get("keep_best") and not run.has_new_rows:
        notes.append("The run kept the checkpoint that scored best on its dev set.")
    return notes


def _falls_fast(curve: Curve) -> bool:
    if len(curve) < _MIN_LOSSES:
        return False
    *_, before, last = (part.mean() for part in np.array_split(np.array(curve)[:, 1], 5))
    return bool(last > _STILL_HIGH * curve[0][1] and last < (1 - _FAST_FALL) * before)
