"""A run's recent loss and speed, for the progress bar and the log."""

import collections
import statistics
from collections.abc import Sequence

from core.errors import log
from core.progress import duration
from training.metrics_log import MetricsLog
from training.step import StepResult

_STEPS_IN_A_LOG_ENTRY = 10


class Meter:
    """Speed is in real tokens, over the time spent in steps."""

    def __init__(self, metrics: MetricsLog, last_step: int) -> None:
        self.status = ""
        self._metrics = metrics
        self._last_step = last_step
        self._tokens = 0
        self._seconds = 0.0
        self._calls: collections.deque[tuple[int, float]] = collections.deque(
            maxlen=_STEPS_IN_A_LOG_ENTRY
        )
        self._losses: collections.deque[float] = collections.deque(maxlen=_STEPS_IN_A_LOG_ENTRY)

    def add(self, step: int, results: Sequence[StepResult], tokens: int, seconds: float) -> None:
        """Counts one call to the devices, which ended at `step`."""
        self._tokens += tokens
        self._seconds += seconds
        self._calls.append((tokens, seconds))
        speed = sum(call[0] for call in self._calls) / sum(call[1] for call in self._calls)
        for number, result in enumerate(results, start=step - len(results) + 1):
            self._losses.append(result.loss)
            if number % _STEPS_IN_A_LOG_ENTRY == 0 or number == self._last_step:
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
