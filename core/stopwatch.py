"""How long the current command has run. This loads no TensorFlow, so it can time that too."""

import contextvars
import time

_IMPORTED = time.monotonic()
_started = contextvars.ContextVar("started", default=_IMPORTED)


def start() -> None:
    _started.set(time.monotonic())


def seconds() -> float:
    return time.monotonic() - _started.get()
