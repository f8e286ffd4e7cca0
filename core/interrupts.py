"""Putting off Ctrl-C and SIGTERM until a checkpoint is saved."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from types import FrameType


class Interrupted(KeyboardInterrupt):
    """A signal stopped the run, which saved its work first."""

    def __init__(self, signals: list[int], saved: str) -> None:
        cause = signal.Signals(signals[0]).name if signals else "a signal to another worker"
        super().__init__(
            f"Stopped by {cause}, after saving {saved}. The same command resumes the run."
        )
        self.exit_status = 128 + (signals[0] if signals else signal.SIGTERM)


@contextlib.contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Yields a list that collects the signals. A second Ctrl-C takes effect at once."""
    received: list[int] = []
    if threading.current_thread() is not threading.main_thread():  # Only it may set handlers.
        yield received
        return

    def collect(number: int, _: FrameType | None) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)

    usual = {number: signal.signal(number, collect) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield received
    finally:
        for number, handler in usual.items():
            signal.signal(number, handler)
