"""What reaches the terminal: our messages, and none of TensorFlow's start-up chatter."""

import contextlib
import gc
import logging
import os
import sys
import tempfile
from collections.abc import Iterator

from tqdm import tqdm

from core.errors import log
from core.process_settings import ERRORS_ONLY, tune_process


class _Handler(logging.Handler):
    """Writes above the progress bar, if there is one."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        tqdm.write(prefix + record.getMessage(), file=sys.stderr)
        sys.stderr.flush()


@contextlib.contextmanager
def showing_messages() -> Iterator[None]:
    handler, level, propagates = _Handler(), log.level, log.propagate
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
        log.propagate = propagates


def import_tensorflow_quietly() -> None:
    """Whoever sets TF_CPP_MIN_LOG_LEVEL gets TensorFlow's own messages."""
    os.environ["KERAS_BACKEND"] = "tensorflow"
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    tune_process()
    if "TF_CPP_MIN_LOG_LEVEL" in os.environ or "tensorflow" in sys.modules:
        return
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = ERRORS_ONLY
    # Its libraries write to the descriptor as they load, before they read that level.
    with _standard_error_discarded(), _spared_from_collection():
        import tensorflow as tf

        tf.config.list_physical_devices()
    tf.get_logger().setLevel(logging.ERROR)


@contextlib.contextmanager
def _spared_from_collection() -> Iterator[None]:
    """TensorFlow's modules live to the end, and every full collection would go through them."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


@contextlib.contextmanager
def _standard_error_discarded() -> Iterator[None]:
    sys.stderr.flush()
    saved = os.dup(2)
    with tempfile.TemporaryFile() as sink:
        os.dup2(sink.fileno(), 2)
        try:
            yield
        finally:
            sys.stderr.flush()
            os.dup2(saved, 2)
            os.close(saved)
