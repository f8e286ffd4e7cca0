"""Keeping down the memory of a run on the CPU."""

import ctypes
import sys


def release_freed_memory() -> None:
    """Compiling frees hundreds of megabytes, which glibc would keep."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
