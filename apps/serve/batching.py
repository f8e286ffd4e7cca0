"""Running the requests that wait together in one call to the model, on a thread of its own."""

import asyncio
import collections
import dataclasses
import itertools
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

Inputs = Sequence[Sequence[str]]
# Gives a result for each input. Requests share a call when their works are equal.
Work = Callable[[Any], Sequence[Any]]


@dataclasses.dataclass(eq=False)
class _Job:
    work: Work
    inputs: Inputs
    num_tokens: int
    done: asyncio.Future[Sequence[Any]]


class Batcher:
    """Nothing waits for company: a batch is whatever arrived while the one before it ran."""

    def __init__(self, most_tokens: int, note_batch: Callable[[int], None]) -> None:
        self._most_tokens, self._note_batch = most_tokens, note_batch
        self._waiting: collections.deque[_Job] = collections.deque()
        self._thread = ThreadPoolExecutor(1, "model")

    def __len__(self) -> int:
        return len(self._waiting)

    async def run(self, work: Work, inputs: Inputs, num_tokens: int) -> Sequence[Any]:
        done = asyncio.get_running_loop().create_future()
        self._waiting.append(_Job(work, inputs, num_tokens, done))
        self._thread.submit(self._run_waiting)
        return await done

    def _run_waiting(self) -> None:
        if not self._waiting:  # An earlier batch took it along.
            return
        batch = self._next_batch()
        self._note_batch(sum(len(job.inputs) for job in batch))
        outcomes = _outcomes(batch)
        batch[0].done.get_loop().call_soon_threadsafe(_deliver, batch, outcomes)

    def _next_batch(self) -> list[_Job]:
        """The oldest, and those of its kind that fit beside it."""
        batch = [first := self._waiting.popleft()]
        room = self._most_tokens - first.num_tokens
        for job in self._waiting.copy():
            if job.work == first.work and job.num_tokens <= room:
                self._waiting.remove(job)
                batch.append(job)
                room -= job.num_tokens
        return batch


def _outcomes(batch: list[_Job]) -> list[Sequence[Any] | Exception]:
    """If the batch fails, each request runs alone, so that only the bad one does."""
    try:
        results = iter(batch[0].work([each for job in batch for each in job.inputs]))
    except Exception as error:
        return [_outcomes([job])[0] for job in batch] if batch[1:] else [error]
    return [list(itertools.islice(results, len(job.inputs))) for job in batch]


def _deliver(batch: list[_Job], outcomes: list[Sequence[Any] | Exception]) -> None:
    for job, outcome in zip(batch, outcomes, strict=True):
        if job.done.cancelled():
            continue
        if isinstance(outcome, Exception):
            job.done.set_exception(outcome)
        else:
            job.done.set_result(outcome)
