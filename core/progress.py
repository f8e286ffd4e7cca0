"""Showing progress: a bar on a terminal or in a notebook, and elsewhere a line now and then."""

import logging
import sys
import time
from collections.abc import Iterable, Iterator
from typing import Self, TypeVar

from tqdm import tqdm

from core.errors import escaped, log

Item = TypeVar("Item")

_SECONDS_BETWEEN_LINES = 30
_SECONDS_BEFORE_BAR = 1


class Progress:
    """Counts from `done` to `total`. Without an `activity` it shows nothing."""

    def __init__(self, activity: str | None, total: int, unit: str, done: int = 0) -> None:
        self._activity = activity if log.isEnabledFor(logging.INFO) else None
        self._total = total
        self._unit = unit
        self._last_line = time.monotonic()
        # The time and the count at the first update, and at each line.
        self._marks: list[tuple[float, int]] = []
        self._bar = tqdm(
            desc=activity and escaped(activity),
            total=total,
            initial=done,
            unit=f" {unit}",
            disable=not (self._activity and (sys.stderr.isatty() or in_notebook())),
            # A notebook cannot move up a line, so a bar within another takes its place.
            position=0 if in_notebook() else None,
            delay=_SECONDS_BEFORE_BAR,
            dynamic_ncols=True,
            leave=False,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.close()

    def counting(self, items: Iterable[Item]) -> Iterator[Item]:
        for done, item in enumerate(items, start=1):
            self.update(done)
            yield item

    def update(self, done: int, detail: str = "") -> None:
        self._bar.total = self._total = max(self._total, done)  # It may have been an estimate.
        if not self._bar.disable:
            self._bar.set_postfix_str(detail, refresh=False)
            self._bar.update(done - self._bar.n)
            return
        now = time.monotonic()
        self._marks = self._marks or [(now, done)]
        # The later half sets the pace, since the first steps include compiling.
        since, done_then = self._marks[len(self._marks) // 2]
        if self._activity and now - self._last_line >= _SECONDS_BETWEEN_LINES and done > done_then:
            self._last_line = now
            self._marks.append((now, done))
            left = (self._total - done) * (now - since) / (done - done_then)
            parts = [f"{done:,}/{self._total:,} {self._unit}", detail, f"{duration(left)} left"]
            log.info("%s: %s", self._activity, ", ".join(filter(None, parts)))


def in_notebook() -> bool:
    return type(sys.stderr).__module__.startswith("ipykernel.")


def duration(seconds: float) -> str:
    return str(tqdm.format_interval(seconds))
