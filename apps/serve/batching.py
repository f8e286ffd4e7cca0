"""Dynamic batching: small requests share a call to the model, and large ones take turns."""

import collections
import contextvars
import dataclasses
import itertools
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
from starlette.requests import ClientDisconnect

from data.batches.examples import Example
from inference.backend import Backend, Outputs

# A method of the backend. It returns a result for each example.
_Compute = Callable[[Sequence[Example]], Any]

# Tells whether the present request's client has disconnected. The middleware sets it.
CLIENT_HAS_LEFT = contextvars.ContextVar("client_has_left", default=lambda: False)


@dataclasses.dataclass(eq=False)
class _Job:
    """A request's examples, or as many of them as one batch holds."""

    compute: _Compute
    examples: list[Example]
    client_has_left: Callable[[], bool]
    results: Future[Outputs] = dataclasses.field(default_factory=Future)

    @property
    def num_tokens(self) -> int:
        return sum(map(len, self.examples))


class BatchingBackend:
    """A backend that the requests' threads share. The model runs on one thread of its own.

    No job waits for company: a batch is whatever arrived while the one before it ran. A request
    has one job in the queue at a time, so a large one goes to the back after each batch.
    """

    def __init__(
        self, backend: Backend, max_tokens: int, record_batch_size: Callable[[int], None]
    ) -> None:
        self.model = backend.model
        self.queue: collections.deque[_Job] = collections.deque()
        self._backend = backend
        self._max_tokens = max_tokens
        self._record_batch_size = record_batch_size
        self._model_thread = ThreadPoolExecutor(1, "model")

    def outputs(self, examples: Sequence[Example]) -> Outputs:
        return self._run(self._backend.outputs, examples)

    def sentence_vectors(self, examples: Sequence[Example]) -> np.ndarray:
        return np.array(self._run(self._backend.sentence_vectors, examples))

    def vectors(self, examples: Sequence[Example]) -> Iterator[np.ndarray]:
        return iter(self._run(self._backend.vectors, examples))

    def _run(self, compute: _Compute, examples: Sequence[Example]) -> Outputs:
        results: dict[int, np.ndarray] = {}
        for indices in self._split(examples):
            job = _Job(compute, [examples[index] for index in indices], CLIENT_HAS_LEFT.get())
            self.queue.append(job)
            self._model_thread.submit(self._run_next_batch)
            results.update(zip(indices, job.results.result(), strict=True))
        return [results[index] for index in range(len(examples))]

    def _split(self, examples: Sequence[Example]) -> list[list[int]]:
        """Returns the indices of each job's examples. Like lengths go together, to save padding."""
        jobs: list[list[int]] = []
        room = 0
        for length, index in sorted((len(each), index) for index, each in enumerate(examples)):
            if length > room:
                jobs.append([])
                room = self._max_tokens
            jobs[-1].append(index)
            room -= length
        return jobs

    def _run_next_batch(self) -> None:
        """Runs the oldest job, and those of its kind that fit beside it."""
        batch: list[_Job] = []
        room = self._max_tokens
        for job in self.queue.copy():
            if job.client_has_left():
                job.results.set_exception(ClientDisconnect())
            elif not batch or (job.compute == batch[0].compute and job.num_tokens <= room):
                batch.append(job)
                room -= job.num_tokens
            else:
                continue
            self.queue.remove(job)
        if batch:
            self._record_batch_size(sum(len(job.examples) for job in batch))
            _complete(batch)


def _complete(batch: list[_Job]) -> None:
    """Gives each job its results. If the batch fails, each runs alone, to find the bad one."""
    try:
        results = list(batch[0].compute([each for job in batch for each in job.examples]))
    except Exception as error:
        if len(batch) == 1:
            batch[0].results.set_exception(error)
        else:
            for job in batch:
                _complete([job])
        return
    remaining = iter(results)
    for job in batch:
        job.results.set_result(list(itertools.islice(remaining, len(job.examples))))
