"""How a contestant takes its turns. Both environments import this, so it needs Python alone.

A contestant loads its job and warms up. Then, for each round's number on its standard input, it
does that round's work and answers with a line of JSON. Between its turns it is idle.
"""

import json
import os
import sys
import time
from collections.abc import Callable, Mapping
from typing import Any

Job = dict[str, Any]
# Given the job, it gets ready and returns the function that does one round.
Contestant = Callable[[Job], Callable[[Any], object]]

BATCH_SIZE = 32
MAX_SEQ_LENGTH = 128
MATRIX_SIZE = 2048
# In place of a round, it asks an embedder for the vectors of its dev set.
VECTORS = "vectors"


def take_turns(contestants: Mapping[str, Contestant], *products: Callable[[], object]) -> None:
    """Each of `products` multiplies two float32 matrices of MATRIX_SIZE."""
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # Whatever a library prints must not pass for an answer.
    name, job_file = sys.argv[1:]
    with open(job_file) as file:
        job = json.load(file)
    flops = 2 * MATRIX_SIZE**3 / min(map(_seconds, products * 8))
    started = time.perf_counter()
    play = contestants[name](job)
    print(json.dumps({"setup": time.perf_counter() - started, "flops": flops}), file=answers)
    for line in sys.stdin:
        if line.strip() == VECTORS:
            print(json.dumps({VECTORS: play(VECTORS)}), file=answers)
            continue
        seconds = _seconds(play, job["rounds"][int(line)])
        print(json.dumps({"seconds": seconds, "memory": _peak_memory()}), file=answers)


def in_batches(items: list[Any], size: int = BATCH_SIZE) -> list[list[Any]]:
    return [items[start : start + size] for start in range(0, len(items), size)]


def _peak_memory() -> int:
    """Not from getrusage, whose figure starts at the peak of the process that started this one."""
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) * 1024 for line in status if line.startswith("VmHWM"))


def _seconds(function: Callable[..., object], *arguments: object) -> float:
    started = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - started
