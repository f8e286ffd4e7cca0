"""eval_results.txt, in the original's format."""

import os
from collections.abc import Mapping

import numpy as np

from data.errors import log
from data.files import write_lines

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
