"""A program that takes command lines through TPUStrategy on two logical CPUs.

Nothing can run there, so each stops once its step and its inference have been traced.
"""

import contextlib
import json
import sys
from types import SimpleNamespace

import numpy as np
import tensorflow as tf

import bertkit
from devices import strategies
from inference.packed_inference import Inference
from training.step import TrainingStep


class TracedError(Exception):
    pass


def strategy_on_cpus():
    host = "/job:localhost/replica:0/task:0/device:"
    cores = [SimpleNamespace(name=f"{host}TPU:{index}") for index in range(2)]
    system = SimpleNamespace(devices=cores, num_cores=2, num_hosts=1, num_of_cores_per_host=2)
    strategy = tf.distribute.TPUStrategy(SimpleNamespace(get_tpu_system_metadata=lambda: system))
    strategy.extended._tpu_devices = np.array(
        [[f"{host}CPU:{index}"] for index in range(2)], object
    )
    return strategy


def replicas_in(function):
    graph = function.graph.as_graph_def()
    nodes = [*graph.node, *(node for each in graph.library.function for node in each.node_def)]
    [cluster] = [node for node in nodes if node.op == "TPUReplicateMetadata"]
    assert not any("_xla_outside_compilation" in node.attr for node in nodes)
    return cluster.attr["num_replicas"].i


def trace(step, steps, *_):
    shares = steps[0]
    assert shares[0]["token_ids"].shape[-1] % 128 == 0
    learning = step._trace(shares).get_concrete_function()
    batches = [{name: arrays[0] for name, arrays in share.items()} for share in shares]
    scoring = Inference(step.model, step.devices)._graphs[True].get_concrete_function(batches)
    assert replicas_in(scoring) == replicas_in(learning)
    print(f"Traced for {replicas_in(learning)} cores.", flush=True)
    raise TracedError


tpu = strategy_on_cpus()
strategies._tpu_strategy = lambda *_: tpu
TrainingStep.__call__ = trace
for line in sys.argv[1:]:
    with contextlib.suppress(TracedError):
        bertkit.main(json.loads(line))
