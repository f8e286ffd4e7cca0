"""Settings for speed and memory that must be made before TensorFlow is imported.

Each gives way to the user's own environment variable.
"""

import contextlib
import ctypes
import importlib.metadata
import os
import platform
import sys

_M_ARENA_MAX = -8  # From glibc's malloc.h.


def tune_process() -> None:
    _prefer_lean_schedules()
    _prefer_few_heaps()
    _prefer_kept_pages()
    configure_process()


def configure_process() -> None:
    """TensorFlow would claim all of every card's memory, and fetch 64 MiB for a bucket's byte."""
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    os.environ.setdefault("GCS_READ_CACHE_BLOCK_SIZE_MB", "1")


def _prefer_lean_schedules() -> None:
    """Has XLA order a pass on the CPU so that fewer tensors are alive at once."""
    # XLA aborts on a flag that it does not know, so it is set only for the version tested.
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        if importlib.metadata.version("tensorflow").startswith("2.22."):
            flag = "--xla_cpu_scheduler_type=CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"
            os.environ.setdefault("XLA_FLAGS", flag)


def _prefer_few_heaps() -> None:
    """glibc allows eight for each core, and each keeps some of what compiling has freed."""
    if platform.libc_ver()[0] == "glibc" and "MALLOC_ARENA_MAX" not in os.environ:
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, max(1, (os.cpu_count() or 1) // 2))


def _prefer_kept_pages() -> None:
    """Without oneDNN's allocator, faulting every pass's pages in takes a tenth of the time."""
    if (sys.platform, platform.machine()) == ("linux", "x86_64"):
        # TensorFlow's own default on newer processors.
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
