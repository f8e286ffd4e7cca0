"""Choosing a distribution strategy. Each is made once: two of a kind in one process clash."""

import functools
import json
import os
from typing import Any

import tensorflow as tf

from core import filesystem
from core.comma_lists import split_list
from core.errors import InputError, log
from core.shared_options import ModelOptions, TrainingOptions

_TF_CONFIG_EXAMPLE = (
    '{"cluster": {"worker": ["host0:2222", "host1:2222"]}, "task": {"type": "worker", "index": 0}}'
)


def choose_strategy(options: ModelOptions) -> tuple[Any, str]:
    """Returns the strategy, and its kind of device: CPU, GPU or TPU."""
    choice = options.distribution_strategy
    if choice == "tpu" or (choice == "auto" and options.use_tpu):
        if options.precision == "float16":
            raise InputError("a TPU has no float16. Pass --precision=bfloat16.")
        address = options.tpu_name or options.master or "local"
        if address != "local":
            _require_buckets(options)
        return _tpu_strategy(address, options.tpu_zone, options.gcp_project), "TPU"
    kind = "GPU" if tf.config.get_visible_devices("GPU") else "CPU"
    if uses_several_workers(choice):
        return _multi_worker_strategy(_workers_in_tf_config(), kind), kind
    may_mirror = choice in ("auto", "multi_worker")
    if choice == "mirrored" or (may_mirror and len(tf.config.list_logical_devices("GPU")) > 1):
        return _mirrored_strategy(kind), kind
    return tf.distribute.get_strategy(), kind


def _require_buckets(options: ModelOptions) -> None:
    """Refuses local records and checkpoints, which a remote TPU's own host cannot see."""
    if not isinstance(options, TrainingOptions):
        return
    paths = {"output_dir": [options.output_dir]}
    if hasattr(options, "input_file"):
        for flag in ("input_file", "eval_file"):
            paths[flag] = split_list(getattr(options, flag) or "")
    for flag, each in paths.items():
        if not all(map(filesystem.is_remote, each)):
            raise InputError(f"a remote TPU needs --{flag} in a bucket, such as gs://name/.")


def uses_several_workers(choice: str) -> bool:
    """Whether this value of --distribution_strategy has the run join other machines."""
    reads_config = choice == "multi_worker" or (choice == "auto" and os.environ.get("TF_CONFIG"))
    return bool(reads_config) and _workers_in_tf_config() > 1


def _workers_in_tf_config() -> int:
    try:
        config = json.loads(os.environ.get("TF_CONFIG", ""))
        cluster, task = config["cluster"], config["task"]
        is_valid = cluster.keys() <= {"chief", "worker"}
        is_valid &= all(isinstance(addresses, list) for addresses in cluster.values())
        is_valid &= task["index"] in range(len(cluster[task["type"]]))
    except (ValueError, KeyError, TypeError, AttributeError):
        is_valid = False
    if not is_valid:
        raise InputError(
            "TF_CONFIG must list the workers, and say which one this is, like so:\n"
            f"{_TF_CONFIG_EXAMPLE}\nTo run alone, unset it."
        )
    return sum(map(len, cluster.values()))


@functools.cache
def _mirrored_strategy(kind: str) -> Any:
    return tf.distribute.MirroredStrategy(tf.config.list_logical_devices(kind))


@functools.cache
def _multi_worker_strategy(num_workers: int, kind: str) -> Any:
    log.info("Waiting for all %d workers of TF_CONFIG.", num_workers)
    # TensorFlow's own choice is never NCCL, but a ring over gRPC.
    ways = tf.distribute.experimental.CommunicationImplementation
    communication = tf.distribute.experimental.CommunicationOptions(
        implementation=ways.NCCL if kind == "GPU" else ways.AUTO
    )
    try:
        return tf.distribute.MultiWorkerMirroredStrategy(communication_options=communication)
    except (RuntimeError, tf.errors.OpError) as error:
        cause = str(error).strip().split("\n")[0]
        raise InputError(f"cannot join the workers of TF_CONFIG: {cause}") from error


@functools.cache
def _tpu_strategy(address: str, zone: str | None, project: str | None) -> Any:
    try:
        resolver = tf.distribute.cluster_resolver.TPUClusterResolver(address, zone, project)
        tf.config.experimental_connect_to_cluster(resolver)
        tf.tpu.experimental.initialize_tpu_system(resolver)
    except (ValueError, RuntimeError, ImportError, OSError, tf.errors.OpError) as error:
        raise InputError(f"--use_tpu: cannot reach the TPU {address!r}: {error}") from error
    return tf.distribute.TPUStrategy(resolver)
