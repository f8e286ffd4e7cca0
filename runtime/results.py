"""A run's scores and output files. eval_results.txt has the original's format."""

import os
from collections.abc import Mapping, Sequence

import numpy as np

from core.errors import log
from core.files import write_lines
from core.text import read_lines
from runtime.backends.inference import Outputs
from tasks.common.task_data import Scores, Split, Task

RESULTS_FILE = "eval_results.txt"
TEST_SCORES_FILE = "test_scores.txt"


def write_results(folder: str, scores: Mapping[str, float], name: str = RESULTS_FILE) -> None:
    lines = [
        f"{key} = {value if isinstance(value, int) else np.float32(value)!s}"
        for key, value in sorted(scores.items())
    ]
    path = os.path.join(folder, name)
    write_lines(path, lines)
    log.info("%s:\n  %s", path, "\n  ".join(lines))


def read_results(path: str | os.PathLike[str]) -> Scores:
    pairs = (line.split(" = ") for line in read_lines(os.fspath(path)))
    return {name: float(value) for name, value in pairs}


def scores_of(splits: Sequence[Split], outputs: Mapping[Split, Outputs]) -> Scores:
    scores: Scores = {}
    for split in splits:
        if split.score:
            scores |= split.score(outputs[split])
    return scores


def report(task: Task, outputs: Mapping[Split, Outputs], step: int, folder: str | None) -> Scores:
    """All the scores. They and the predictions are written if there is a `folder`."""
    scores = scores_of(task.dev, outputs)
    if "eval_loss" in scores:
        scores["loss"] = scores["eval_loss"]
    test_scores = scores_of([split for split in task.test if split not in task.dev], outputs)
    if folder is not None:
        for split, split_outputs in outputs.items():
            if split.write:
                split.write(split_outputs, folder)
        for name, each in ((RESULTS_FILE, scores), (TEST_SCORES_FILE, test_scores)):
            if each:
                write_results(folder, each | {"global_step": step}, name)
    return scores | test_scores | {"global_step": step}
