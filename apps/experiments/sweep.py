"""`bertkit sweep`: a grid of fine-tuning runs for each task, and tables of their scores."""

import itertools
import os
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from apps.experiments.options import GRID_FLAGS, SweepOptions
from apps.experiments.runs import Outcome, Run, check_folders, mean_or_worst
from core import filesystem
from core.comma_lists import split_list
from core.errors import InputError
from core.files import split_commas
from reporting.text_tables import markdown, mean_and_spread, publish
from tasks.classification.glue_files import glue_task

# One setting's runs, which differ in their seed.
Restarts = Sequence[Outcome]

_SETTINGS = [name.title() for name in GRID_FLAGS.values()]
# Copies of a data set differ by a few malformed rows.
_MIN_SHARE_OF_A_WHOLE = 0.99

# Published scores, to print beside ours. Base and Large are from the second version of Devlin et
# al. (2019). Tiny is from the README of google-research/bert, for Turc et al. (2019).
SIZES = {(2, 128): "Tiny", (12, 768): "Base", (24, 1024): "Large"}

# The nine columns that the paper averages. WNLI is left out.
GLUE_COLUMNS = ("MNLI-m", "MNLI-mm", "QQP", "QNLI", "SST-2", "CoLA", "STS-B", "MRPC", "RTE")
GLUE_AVERAGE = "GLUE average"

_GLUE_TEST = {
    "Tiny": (70.2, 70.3, 62.2, 81.5, 83.2, 0.0, 73.6, 81.1, 57.2),
    "Base": (84.6, 83.4, 71.2, 90.5, 93.5, 52.1, 85.8, 88.9, 66.4),
    "Large": (86.7, 85.9, 72.1, 92.7, 94.9, 60.5, 86.5, 89.3, 70.1),
}
# Of the paper's other GLUE dev scores, MRPC's is another metric and QNLI's is on older data.
_DEV = {
    "MNLI-m": {"Base": 84.4, "Large": 86.6},
    "SST-2": {"Base": 92.7, "Large": 93.7},
    "SQuAD 1.1": {"Base": 88.5, "Large": 90.9},
    "SQuAD 2.0": {"Large": 81.9},
    "SWAG": {"Base": 81.6, "Large": 86.6},
    "tagging": {"Base": 96.4, "Large": 96.6},
}
_TEST = {
    **{
        row: {model: scores[column] for model, scores in _GLUE_TEST.items()}
        for column, row in enumerate(GLUE_COLUMNS)
    },
    # Tiny's own README averages other columns, to 64.2.
    GLUE_AVERAGE: {model: sum(scores) / len(scores) for model, scores in _GLUE_TEST.items()},
    "SQuAD 2.0": {"Large": 83.1},
    "SWAG": {"Large": 86.3},
    "tagging": {"Base": 92.4, "Large": 92.8},
}

# The examples in each whole training set.
TRAINING_SIZES = {
    "MNLI": 392_702,
    "QQP": 363_846,
    "QNLI": 104_743,
    "SST-2": 67_349,
    "CoLA": 8_551,
    "STS-B": 5_749,
    "MRPC": 3_668,
    "RTE": 2_490,
    "WNLI": 635,
}


def run(options: SweepOptions) -> dict[str, float]:
    """Returns the best setting's mean dev score, in percent, for each row of the table."""
    grids = [_grid(options, name, flags) for name, flags in _tasks(options).items()]
    check_folders(each for grid in grids for restarts in grid for each in restarts)
    outcomes = [[[each.finish() for each in restarts] for restarts in grid] for grid in grids]
    return write_report(outcomes, options.output_dir)


def _tasks(options: SweepOptions) -> dict[str, dict[str, str]]:
    """Returns each task's own flags, by the name of its folder, which may be empty."""
    if not options.task_name:
        return {"": {"data_dir": options.data_dir} if options.data_dir else {}}
    if not options.data_dir:
        raise InputError("--task_name needs --data_dir, the folder with the tasks' files.")
    names: list[str] = []
    for name in split_list(options.task_name) or [options.task_name]:
        names += TRAINING_SIZES if name.upper() == "GLUE" else [glue_task(name).name]
    tasks = {}
    for name in names:
        roots = split_commas(options.data_dir)
        folders = [os.path.join(root, name) for root in roots]
        if len(names) == 1:
            folders += roots
        if not (folder := next(filter(filesystem.isdir, folders), None)):
            raise InputError(f"--data_dir: {options.data_dir} holds no folder {name}.")
        tasks[name] = {"task_name": name, "data_dir": folder}
    return tasks


def _grid(options: SweepOptions, task: str, task_flags: dict[str, str]) -> list[list[Run]]:
    """Returns for each setting a run for each seed."""

    def values_of(flag: str) -> list[object]:
        """Parses the list as the script would, so that 2e-5 and 0.00002 are one."""
        settings = [{flag: value} for value in split_list(getattr(options, flag) or "")] or [{}]
        return list(dict.fromkeys(getattr(run_with(each, "-").options, flag) for each in settings))

    def run_with(setting: Mapping[str, object], folder: str) -> Run:
        flags = {**task_flags, **setting, "do_eval": True, "output_dir": folder}
        return Run.of(options.script(), options.other_flags, **flags)

    grid = []
    for values in itertools.product(*map(values_of, GRID_FLAGS)):
        setting = dict(zip(GRID_FLAGS, values, strict=True))
        name = "_".join(f"{GRID_FLAGS[flag]}{value}" for flag, value in setting.items())
        folder = os.path.join(options.output_dir, task, name)
        seeds = values_of("random_seed")
        grid.append([run_with(setting | {"random_seed": s}, f"{folder}_seed{s}") for s in seeds])
    return grid


def write_report(tasks: Sequence[Sequence[Restarts]], folder: str) -> dict[str, float]:
    """Writes each task's best setting beside the published score, and lists every run."""
    by_row: dict[str, list[float]] = {}
    rows, details, chosen = [], [], []
    for grid in tasks:
        best = max(grid, key=mean_or_worst)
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
        chosen.append(max(best, key=lambda each: mean_or_worst([each])).flags["output_dir"])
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


def _rows(outcome: Outcome) -> Iterator[tuple[str, str]]:
    """Yields the name and the metric of each row that the task has in the paper's tables."""
    task, metric = outcome.task, outcome.metric
    if task == "SQuAD":
        task += " 2.0" if outcome.settings["version_2_with_negative"] else " 1.1"
    yield "MNLI-m" if task == "MNLI" else task, metric
    if f"{metric}_mismatched" in outcome.scores:
        yield "MNLI-mm", f"{metric}_mismatched"


def _setting(outcome: Outcome) -> list[str]:
    return [f"{outcome.flags[flag]:g}" for flag in GRID_FLAGS]


def _is_part(outcome: Outcome) -> bool:
    min_size = _MIN_SHARE_OF_A_WHOLE * TRAINING_SIZES.get(outcome.task, 0)
    return bool(outcome.settings["is_part"] or outcome.settings["epoch_size"] < min_size)


def _examples(outcome: Outcome) -> str:
    count = f"{outcome.settings['epoch_size']:,}"
    return f"{count} (a part)" if _is_part(outcome) else count


def _detail(outcome: Outcome) -> list[str]:
    figures = (f"{figure:.1f}" for figure in (outcome.percent(), outcome.seconds / 60))
    return [outcome.task, *_setting(outcome), str(outcome.flags["random_seed"]), *figures]


def published(row: str, size: tuple[int, ...]) -> str:
    """Returns the score of a model of this size or, failing that, of the paper's smallest."""
    splits = {"dev": _DEV.get(row, {}), "test": _TEST.get(row, {})}
    own = [name for shape, name in SIZES.items() if shape == size]
    for model in (*own, "Base", "Large"):
        if found := [f"{by[model]:.1f} {split}" for split, by in splits.items() if model in by]:
            data = " on CoNLL-2003" if row == "tagging" else ""
            return f"{', '.join(found)} ({model}{data})"
    return ""
