"""An ablation's tables and plots."""

import io
import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from apps.experiments.runs import Outcome, mean_or_worst
from core.errors import escaped
from core.files import write_bytes
from reporting.text_tables import markdown, mean_and_spread, publish


class Cell(NamedTuple):
    """A variant on a task, after so many steps of pre-training."""

    variant: str
    task: str
    steps: int


def write(
    tuned: Mapping[Cell, Sequence[Outcome]],
    pretrained: Mapping[tuple[str, int], Outcome],
    titles: Mapping[str, str],
    folder: str,
) -> dict[str, float]:
    """Writes the tables and plots, and returns the mean scores. `tuned` is ordered by steps."""
    scores = {cell: _at_chosen_rate(outcomes) for cell, outcomes in tuned.items()}
    final = {(cell.variant, cell.task): each for cell, each in scores.items()}
    metrics = {cell.task: each[0].metric for cell, each in tuned.items()}
    tasks = {
        task: escaped(f"{task}, {metric.removeprefix('eval_')}") for task, metric in metrics.items()
    }

    rows = (
        [title, *(mean_and_spread(final[name, t]) if (name, t) in final else "" for t in tasks)]
        for name, title in titles.items()
    )
    summary = markdown(["Variant", *tasks.values()], rows)
    _save(_bars(final, titles, tasks), folder, "scores.png")
    if figure := _curves(scores, titles, tasks):
        _save(figure, folder, "steps.png")
    publish(folder, summary, [*_fine_tuning(tuned, titles), "", *_pretraining(pretrained)])
    return {"/".join(key): float(np.mean(each)) for key, each in final.items()}


def _by_rate(outcomes: Sequence[Outcome]) -> dict[float, list[Outcome]]:
    by_rate: dict[float, list[Outcome]] = {}
    for outcome in outcomes:
        by_rate.setdefault(outcome.settings["learning_rate"], []).append(outcome)
    return by_rate


def _at_chosen_rate(outcomes: Sequence[Outcome]) -> list[float]:
    """Returns each seed's score, at the learning rate where the first seed did best."""
    chosen = max(_by_rate(outcomes).values(), key=lambda seeds: mean_or_worst(seeds[:1]))
    return [each.percent() for each in chosen]


def _fine_tuning(tuned: Mapping[Cell, Sequence[Outcome]], titles: Mapping[str, str]) -> list[str]:
    rows = (
        [
            titles[cell.variant],
            cell.task,
            f"{cell.steps:,}",
            f"{rate:g}",
            ", ".join(f"{each.percent():.1f}" for each in outcomes),
            f"{sum(each.seconds for each in outcomes) / 60:.1f}",
        ]
        for cell, every in tuned.items()
        for rate, outcomes in _by_rate(every).items()
    )
    header = ["Variant", "Task", "Pre-training steps", "Learning rate", "Each seed", "Minutes"]
    return markdown(header, rows)


def _pretraining(pretrained: Mapping[tuple[str, int], Outcome]) -> list[str]:
    names = ("masked_lm_loss", "next_sentence_accuracy", "lm_loss")
    rows = [
        [
            model,
            f"{steps:,}",
            *(f"{outcome.scores[name]:.3f}" if name in outcome.scores else "" for name in names),
            f"{outcome.seconds / 60:.1f}",
        ]
        for (model, steps), outcome in sorted(pretrained.items())
    ]
    return markdown(["Model", "To step", *names, "Minutes"], rows) if rows else []


def _bars(
    final: Mapping[tuple[str, str], list[float]],
    titles: Mapping[str, str],
    tasks: Mapping[str, str],
) -> Figure:
    figure = Figure(figsize=(3 + 3 * len(tasks), 1.2 + 0.35 * len(titles)), layout="constrained")
    [panels] = figure.subplots(1, len(tasks), sharey=True, squeeze=False)
    for axes, (task, label) in zip(panels, tasks.items(), strict=True):
        for place, name in enumerate(titles):
            if seeds := final.get((name, task)):
                axes.barh(place, np.mean(seeds), color="#9dbbd9")
                axes.plot(seeds, [place] * len(seeds), "k.")
        axes.set_xlabel(label, parse_math=False)
    panels[0].set_yticks(range(len(titles)), list(titles.values()))
    panels[0].invert_yaxis()
    figure.suptitle("The mean dev score, and each seed's", fontsize=11)
    return figure


def _curves(
    scores: Mapping[Cell, list[float]], titles: Mapping[str, str], tasks: Mapping[str, str]
) -> Figure | None:
    """Plots the variants that were scored at several steps. All those are on one task."""
    by_line: dict[tuple[str, str], dict[int, list[float]]] = {}
    for cell, seeds in scores.items():
        by_line.setdefault((cell.variant, cell.task), {})[cell.steps] = seeds
    lines = {key: points for key, points in by_line.items() if len(points) > 1}
    if not lines:
        return None
    figure = Figure(figsize=(6, 3.5), layout="constrained")
    axes = figure.subplots()
    [task] = {task for _, task in lines}
    for (name, _), points in lines.items():
        seeds_by_step = np.array(list(points.values()))
        axes.plot(list(points), seeds_by_step.mean(axis=1), "o-", label=titles[name])
        axes.fill_between(list(points), seeds_by_step.min(1), seeds_by_step.max(1), alpha=0.2)
    if untrained := by_line.get(("none", task)):
        axes.axhline(
            float(np.mean(untrained[0])), color="grey", linestyle=":", label=titles["none"]
        )
    axes.set_xlim(left=0)
    axes.set_xlabel("Pre-training steps")
    axes.set_ylabel(tasks[task], parse_math=False)
    axes.legend(title="Mean and range over the seeds")
    return figure


def _save(figure: Figure, folder: str, name: str) -> None:
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=100)
    write_bytes(os.path.join(folder, name), [picture.getvalue()])
