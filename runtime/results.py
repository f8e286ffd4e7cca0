"""A run's scores on disk, in the format of the original's eval_results.txt."""

import os
from collections.abc import Mapping

import numpy as np

from core.errors import log
from core.files import write_lines
from core.text import read_lines

RESULTS_FILE = "eval_results.txt"
TEST_SCORES_FILE = "test_scores.txt"

Scores = dict[str, float]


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
