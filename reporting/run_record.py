"""What a run's folder tells of the run."""

import contextlib
import dataclasses
import json
import os
from typing import Any, Self

from core import filesystem
from core.errors import InputError
from core.files import read_chunks
from core.json_text import read_json
from inference.evaluation import RESULTS_FILE, TEST_SCORES_FILE, Scores, read_results
from model_io.hub import public_name
from model_io.metadata import ModelMetadata
from reporting.review import Review

METRICS_FILE = "metrics.jsonl"
REVIEW_FILE = "review.json"

Curve = list[tuple[float, float]]


@dataclasses.dataclass(frozen=True)
class RunRecord:
    name: str
    metadata: ModelMetadata
    scores: Scores
    # By the figure's name, its value at each step that has one.
    curves: dict[str, Curve]
    review: Review | None

    @classmethod
    def read(cls, folder: str) -> Self:
        def present(*names: str) -> list[str]:
            return list(filter(filesystem.isfile, (os.path.join(folder, name) for name in names)))

        scores: Scores = {}
        for path in present(TEST_SCORES_FILE, RESULTS_FILE):
            try:
                scores = read_results(path) | scores
            except ValueError as error:
                raise InputError(f"{path} has a line that is not `name = number`.") from error
        scores = {name: scores[name] for name in scores if name not in ("loss", "global_step")}
        curves = {
            key: each for path in present(METRICS_FILE) for key, each in _curves(path).items()
        }
        review = next(map(read_json, present(REVIEW_FILE)), None)
        return cls(folder, ModelMetadata.read(folder) or ModelMetadata(), scores, curves, review)

    @property
    def settings(self) -> dict[str, Any]:
        run = self.metadata.run or {}
        start = public_name(run["start"]["name"]) if run.get("start") else run and "random weights"
        settings = {"task": self.metadata.task, "start": start, **run.get("settings", {})}
        return {
            name: value
            for name, value in settings.items()
            if value and not isinstance(value, dict) and name != "held_out"
        }


def _curves(path: str) -> dict[str, Curve]:
    curves: dict[str, dict[float, float]] = {}
    for line in b"".join(read_chunks(path)).splitlines():
        with contextlib.suppress(ValueError, KeyError, TypeError, AttributeError):  # After a kill.
            figures = json.loads(line)
            step = float(figures.pop("step"))
            for name, value in figures.items():
                curves.setdefault(name, {})[step] = float(value)
    return {name: sorted(curve.items()) for name, curve in curves.items() if curve}
