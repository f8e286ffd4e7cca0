"""A run's figures over time: for the progress bar, in metrics.jsonl and as TensorBoard events."""

import collections
import json
import math
import os
import statistics
import time
from collections.abc import Mapping, Sequence

import tensorflow as tf

from core import filesystem
from core.errors import InputError, cause_of, log
from core.files import read_chunks, write_bytes
from core.progress import duration
from reporting.run_record import METRICS_FILE
from training.step import StepResult

# A bucket takes the whole file again at each write, and allows one write a second.
_SECONDS_BETWEEN_UPLOADS = 30

_STEPS_PER_LOG_ENTRY = 10


class MetricsLog:
    """Appends figures to metrics.jsonl and to TensorBoard's events."""

    def __init__(self, folder: str, first_step: int, is_written: bool = True) -> None:
        """Drops what an earlier try logged after `first_step`, since those steps run again."""
        self._path = os.path.join(folder, METRICS_FILE)
        self._is_written = is_written
        self._pause = _SECONDS_BETWEEN_UPLOADS if filesystem.is_remote(folder) else 0
        self._flushed_at = time.monotonic()
        self._waiting: list[tuple[int, dict[str, float]]] = []
        if not is_written:
            return
        is_kept = first_step and filesystem.exists(self._path)
        earlier = b"".join(read_chunks(self._path) if is_kept else ()).splitlines()
        write_bytes(self._path, (line + b"\n" for line in earlier if _step_of(line) <= first_step))
        # Otherwise it flushes by itself at every tenth figure.
        self._events = tf.summary.create_file_writer(os.fsencode(folder), max_queue=2**30)

    def write(self, step: int, figures: Mapping[str, float]) -> None:
        if not self._is_written:
            return
        finite = {name: float(value) for name, value in figures.items() if math.isfinite(value)}
        self._waiting.append((step, finite))
        if time.monotonic() - self._flushed_at >= self._pause:
            self.flush()

    def flush(self) -> None:
        entries, self._waiting = self._waiting, []
        if not entries:
            return
        lines = (json.dumps({"step": step, **figures}) + "\n" for step, figures in entries)
        try:
            with filesystem.opened(self._path, "ab") as file:
                file.write("".join(lines).encode())
            with filesystem.tensorflow_files(), self._events.as_default():
                for step, figures in entries:
                    for name, value in figures.items():
                        tf.summary.scalar(name, value, step)
                self._events.flush()
        except OSError as error:
            raise InputError(f"cannot write {self._path}: {cause_of(error)}") from error
        self._flushed_at = time.monotonic()

    def write_results(self, results: Mapping[str, float]) -> None:
        """Logs the lines of eval_results.txt, but for `loss`: here that is the training loss."""
        scores = {name: results[name] for name in results if name not in ("global_step", "loss")}
        self.write(int(results["global_step"]), scores)
        self.flush()


def _step_of(line: bytes) -> float:
    try:
        return float(json.loads(line)["step"])
    except (ValueError, KeyError, TypeError):  # A kill or a power cut can damage the last line.
        return math.inf


class Meter:
    """Averages the recent loss and speed. Speed is in real tokens, over the time spent in steps."""

    def __init__(self, metrics: MetricsLog, last_step: int) -> None:
        self.status = ""
        self._metrics = metrics
        self._last_step = last_step
        self._tokens = 0
        self._seconds = 0.0
        self._calls: collections.deque[tuple[int, float]] = collections.deque(
            maxlen=_STEPS_PER_LOG_ENTRY
        )
        self._losses: collections.deque[float] = collections.deque(maxlen=_STEPS_PER_LOG_ENTRY)

    def add(self, step: int, results: Sequence[StepResult], tokens: int, seconds: float) -> None:
        """Counts one call to the devices, which ended at `step`."""
        self._tokens += tokens
        self._seconds += seconds
        self._calls.append((tokens, seconds))
        speed = sum(call[0] for call in self._calls) / sum(call[1] for call in self._calls)
        for number, result in enumerate(results, start=step - len(results) + 1):
            self._losses.append(result.loss)
            if number % _STEPS_PER_LOG_ENTRY == 0 or number == self._last_step:
                figures = {
                    "loss": statistics.fmean(self._losses),
                    "gradient_norm": result.gradient_norm,
                    "learning_rate": result.learning_rate,
                    "tokens_per_second": speed,
                }
                self._metrics.write(number, figures)
        self.status = f"loss {statistics.fmean(self._losses):.4f}, {speed:,.0f} tokens/s"

    def summarize(self, step: int) -> None:
        if self._seconds:
            speed = f"{self._tokens / self._seconds:,.0f} tokens/s"
            log.info("Trained to step %d in %s, at %s.", step, duration(self._seconds), speed)
