"""A sweep's tables: each task's best setting beside the published score, and every run."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from apps.experiments.options import GRID_FLAGS
from apps.experiments.published import GLUE_AVERAGE, GLUE_COLUMNS, TRAINING_SIZES, published
from apps.experiments.runs import Outcome
from reporting.text_tables import markdown, mean_and_spread, publish

# One setting's runs, which differ in their seed.
Restarts = Sequence[Outcome]

_SETTINGS = [name.title() for name in GRID_FLAGS.values()]
# Copies of a data set differ by a few malformed rows.
_MIN_SHARE_OF_A_WHOLE = 0.99


def write(tasks: Sequence[Sequence[Restarts]], folder: str) -> dict[str, float]:
    by_row: dict[str, list[float]] = {}
    rows, details, chosen = [], [], []
    for grid in tasks:
        best = max(grid, key=_mean_or_worst)
        first = best[0]
        for row, metric in _rows(first):
            by_row[row] = [each.percent(metric) for each in best]
            test_metric = metric.replace("eval_", "test_")
            has_test = test_metric != metric and test_metric in first.scores
            rows.append(
                [
                    row,
                    metric.removeprefix("eval_"),
                    mean_and_spread(by_row[row]),
                    mean_and_spread([e.percent(test_metric) for e in best]) if has_test else "",
                    published(row, tuple(first.size)),
                    *_setting(first),
                    _examples(first),
                ]
            )
        details += [_detail(each) for restarts in grid for each in restarts]
        chosen.append(max(best, key=lambda each: _mean_or_worst([each])).flags["output_dir"])
    header = ["Task", "Metric", "Dev", "Test", "Published", *_SETTINGS, "Training examples"]
    if by_row.keys() >= set(GLUE_COLUMNS):
        by_row[GLUE_AVERAGE] = list(np.mean([by_row[row] for row in GLUE_COLUMNS], axis=0))
        average = mean_and_spread(by_row[GLUE_AVERAGE])
        beside = published(GLUE_AVERAGE, tuple(first.size))
        parts = "some on a part" if any(_is_part(grid[0][0]) for grid in tasks) else ""
        rows.append([GLUE_AVERAGE, "without WNLI", average, "", beside, "", "", "", parts])
    every_run = markdown(["Task", *_SETTINGS, "Seed", "Dev", "Minutes"], details)
    models = ["", "The best run of each best setting:", "", *(f"- `{each}`" for each in chosen)]
    publish(folder, markdown(header, rows), every_run + models)
    return {row: float(np.mean(scores)) for row, scores in by_row.items()}


def _mean_or_worst(restarts: Restarts) -> float:
    """A correlation is not a number when a model always says the same."""
    mean = float(np.mean([each.percent() for each in restarts]))
    return -math.inf if math.isnan(mean) else mean


def _rows(outcome: Outcome) -> Iterator[tuple[str, str]]:
    """The name and the metric of each row that the task has in the paper's tables."""
    task, metric = outcome.task, outcome.metric
    if task == "SQuAD":
        task += " 2.0" if outcome.settings["version_2_with_negative"] else " 1.1"
    yield "MNLI-m" if task == "MNLI" else task, metric
    if f"{metric}_mismatched" in outcome.scores:
        yield "MNLI-mm", f"{metric}_mismatched"


def _setting(outcome: Outcome) -> list[str]:
    return [f"{outcome.flags[flag]:g}" for flag in GRID_FLAGS]


def _is_part(outcome: Outcome) -> bool:
    least = _MIN_SHARE_OF_A_WHOLE * TRAINING_SIZES.get(outcome.task, 0)
    return bool(outcome.settings["is_part"] or outcome.settings["epoch_size"] < least)


def _examples(outcome: Outcome) -> str:
    count = f"{outcome.settings['epoch_size']:,}"
    return f"{count} (a part)" if _is_part(outcome) else count


def _detail(outcome: Outcome) -> list[str]:
    figures = (f"{figure:.1f}" for figure in (outcome.percent(), outcome.seconds / 60))
    return [outcome.task, *_setting(outcome), str(outcome.flags["random_seed"]), *figures]
