"""Working through a long stream in bounded memory: in parts, or on several cores in order."""

import collections
import concurrent.futures
import itertools
import math
import multiprocessing
import os
import pathlib
import signal
import sys
import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import Any, TypeVar

from core.errors import InputError

Item = TypeVar("Item")
Result = TypeVar("Result")

_CPU_QUOTA_FILE = pathlib.Path("/sys/fs/cgroup/cpu.max")

# Each worker's function, handed over once and not with every job.
_function: Callable[..., Any]


def available_cores() -> int:
    """Returns how many cores this process may use, by its affinity and its container's quota."""
    has_affinity = hasattr(os, "sched_getaffinity")
    cores = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    try:
        quota, period = map(int, _CPU_QUOTA_FILE.read_bytes().split())
    except (OSError, ValueError):  # There is no cgroup, or its quota is "max".
        return cores
    return min(cores, math.ceil(quota / period))


def parallel_map(
    function: Callable[..., Result], jobs: Iterable[tuple[Any, ...]], num_workers: int | None
) -> Generator[Result, None, None]:
    """Yields `function(*job)` for each job, in order. It must run no TensorFlow operation."""
    num_workers = num_workers or available_cores()
    jobs = iter(jobs)
    first_two = list(itertools.islice(jobs, 2))
    jobs = itertools.chain(first_two, jobs)
    if num_workers == 1 or len(first_two) < 2:
        yield from itertools.starmap(function, jobs)
        return
    # A forked worker starts at once and shares the memory of the libraries loaded.
    context = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
    pool = concurrent.futures.ProcessPoolExecutor(num_workers, context, _start_worker, (function,))
    running: collections.deque[concurrent.futures.Future[Result]] = collections.deque()
    try:
        for job in jobs:
            running.append(pool.submit(_run, *job))
            if len(running) > num_workers:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    except concurrent.futures.BrokenExecutor as error:
        raise InputError("a worker was killed, perhaps for memory. Lower --num_workers.") from error
    finally:
        pool.shutdown(wait=not running, cancel_futures=True)


def _start_worker(function: Callable[..., Any]) -> None:
    global _function
    _function = function
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent answers Ctrl-C.
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _run(*job: Any) -> Any:
    return _function(*job)


def in_background(items: Generator[Item, None, None], num_ahead: int) -> Iterator[Item]:
    """Yields the items, made by a thread up to `num_ahead` before they are asked for."""
    end: Any = object()
    thread = concurrent.futures.ThreadPoolExecutor(1)
    coming = collections.deque(thread.submit(next, items, end) for _ in range(num_ahead))
    try:
        while (item := coming.popleft().result()) is not end:
            coming.append(thread.submit(next, items, end))
            yield item
    finally:
        thread.shutdown(cancel_futures=True)
        items.close()


def in_parts(items: Iterable[Item], size: int = 2048) -> Iterator[list[Item]]:
    """Yields the items in lists of `size`, so that any number of them needs little memory."""
    remaining = iter(items)
    while part := list(itertools.islice(remaining, size)):
        yield part
