"""Measuring a run's memory, and keeping it down."""

import ctypes
import sys

import tensorflow as tf


def release_freed_memory() -> None:
    """Compiling frees hundreds of megabytes, which glibc would keep."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


def peak_memory(kind: str) -> int:
    """The most bytes used so far on one device of this kind, or 0 if that is not known."""
    if kind != "CPU":
        try:
            return int(tf.config.experimental.get_memory_info(f"{kind}:0")["peak"])
        except (ValueError, tf.errors.OpError):
            return 0
    if sys.platform == "win32":
        return 0
    import resource

    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
