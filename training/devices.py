"""Choosing the devices, and running a function on each of them."""

import functools
import glob
import os
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from data.errors import InputError, log
from options.common import ModelOptions

# With less work than this, compiling on a CPU takes longer than it saves.
_TOKENS_THAT_REPAY_COMPILING = 300_000

# The processor features that make each half-precision type fast.
_CPU_FEATURES = {"bfloat16": ("amx_bf16", "avx512_bf16", "bf16"), "float16": ("amx_fp16",)}


class Devices:
    """A distribution strategy, and the choices that depend on its hardware."""

    def __init__(self, options: ModelOptions) -> None:
        self._xla = options.xla
        self.strategy, self.kind = _strategy(options)
        self.num_replicas: int = self.strategy.num_replicas_in_sync
        precision = options.precision
        self.dtype_policy = precision if precision == "float32" else f"mixed_{precision}"

        log.info("Devices: %s, in %s.", self._description(), precision)
        if self.kind == "CPU":
            _warn_of_unused_card()
            _warn_of_slow_precision(precision)

    def compiles(self, num_tokens: float) -> bool:
        """Whether a job of so many tokens runs under XLA."""
        if self._xla == "auto":
            return self.kind == "TPU" or num_tokens >= _TOKENS_THAT_REPAY_COMPILING
        return self.kind == "TPU" or self._xla == "on"

    def run(self, function: Callable[..., Any], shares: Sequence[Any], *shared: Any) -> list[Any]:
        """`function(share, *shared)` on each replica, and their results. Call it in a graph."""
        spread = self.strategy.experimental_distribute_values_from_function(
            lambda context: shares[context.replica_id_in_sync_group]
        )
        results = self.strategy.run(function, args=(spread, *shared))
        return list(self.strategy.experimental_local_results(results))

    def _description(self) -> str:
        if self.num_replicas > 1:
            return f"{self.num_replicas} {self.kind} replicas ({type(self.strategy).__name__})"
        if self.kind == "GPU":
            card = tf.config.get_visible_devices("GPU")[0]
            return str(tf.config.experimental.get_device_details(card).get("device_name", "a GPU"))
        return f"the CPU ({os.cpu_count()} cores)"


def _strategy(options: ModelOptions) -> tuple[Any, str]:
    choice = options.distribution_strategy
    if choice == "tpu" or (choice == "auto" and options.use_tpu):
        address = options.tpu_name or options.master or "local"
        return _tpu_strategy(address, options.tpu_zone, options.gcp_project), "TPU"
    num_gpus = len(tf.config.list_logical_devices("GPU"))
    kind = "GPU" if num_gpus else "CPU"
    if choice == "mirrored" or (choice == "auto" and num_gpus > 1):
        return _mirrored_strategy(kind), kind
    return tf.distribute.get_strategy(), kind


@functools.cache  # Two MirroredStrategy objects in one process clash.
def _mirrored_strategy(kind: str) -> Any:
    return tf.distribute.MirroredStrategy(tf.config.list_logical_devices(kind))


@functools.cache
def _tpu_strategy(address: str, zone: str | None, project: str | None) -> Any:
    try:
        resolver = tf.distribute.cluster_resolver.TPUClusterResolver(address, zone, project)
        tf.config.experimental_connect_to_cluster(resolver)
        tf.tpu.experimental.initialize_tpu_system(resolver)
    except (ValueError, RuntimeError, ImportError, OSError, tf.errors.OpError) as error:
        raise InputError(f"--use_tpu: cannot reach the TPU {address!r}: {error}") from error
    return tf.distribute.TPUStrategy(resolver)


def _warn_of_unused_card() -> None:
    if glob.glob("/dev/nvidia[0-9]*") and os.environ.get("CUDA_VISIBLE_DEVICES") not in ("", "-1"):
        log.warning(
            "this machine has an NVIDIA card, but TensorFlow does not see it. "
            "Install its CUDA libraries: pip install 'tensorflow[and-cuda]'"
        )


def _warn_of_slow_precision(precision: str) -> None:
    if precision in _CPU_FEATURES and not _cpu_features().intersection(_CPU_FEATURES[precision]):
        log.warning("this CPU has no %s arithmetic, so float32 is faster on it.", precision)


def _cpu_features() -> set[str]:
    try:
        with open("/proc/cpuinfo") as file:
            return set(file.read().split())
    except OSError:
        return set()
