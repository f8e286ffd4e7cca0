"""ONNX files for ONNX Runtime, in float32 or with int8 weights."""

import contextlib
import importlib.util
import json
import logging
import os
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from core.errors import InputError
from core.files import write_json
from modeling.types import Tensor
from runtime.backends.tensorflow_backend import TensorFlowBackend
from runtime.export.padded_model import (
    INPUT_NAMES,
    INPUT_SPECS,
    ExportCheck,
    padded_outputs,
    settings_of,
)

_MODEL_FILE = "model.onnx"
_OPSET = 17
# Rounding to int8 moves every output a little. A broken file's outputs are unrelated.
_LEAST_QUANTIZED_SIMILARITY = 0.8


def require_libraries() -> None:
    if not all(map(importlib.util.find_spec, ("tf2onnx", "onnxruntime"))):
        raise InputError("--format=onnx needs two more libraries: pip install tf2onnx onnxruntime")


def export(backend: TensorFlowBackend, folder: str, check: ExportCheck, quantizes: bool) -> float:
    """Returns the largest difference from the model."""
    import onnx

    graph = _convert(backend)
    for value in graph.graph.input:
        batch, length = value.type.tensor_type.shape.dim
        batch.dim_param, length.dim_param = "batch", "length"
    settings = settings_of(backend.model)
    onnx.helper.set_model_props(graph, {key: json.dumps(value) for key, value in settings.items()})
    path = os.path.join(folder, _MODEL_FILE)
    onnx.save(graph, path)
    del graph
    backend.model.spec.write(folder)
    write_json(os.path.join(folder, "export.json"), settings)

    exact = _outputs(path, check)
    difference = check.require_same(exact)
    if not quantizes:
        return difference
    _quantize(path)
    rounded = _outputs(path, check)
    before, after = (
        np.concatenate([r.ravel() for rows in e for r in rows]) for e in (exact, rounded)
    )
    similarity = before @ after / (np.linalg.norm(before) * np.linalg.norm(after))
    if not similarity >= _LEAST_QUANTIZED_SIMILARITY:
        raise InputError("int8 changes this model's outputs too much. Export without --quantize.")
    return check.difference(rounded)


def _convert(backend: TensorFlowBackend) -> Any:
    """The weights go through tf2onnx as inputs. As constants it would copy them dozens of times."""
    import onnx
    import tf2onnx

    weights = {f"weight_{index}": weight for index, weight in enumerate(backend.network.weights)}
    specs = INPUT_SPECS + [tf.TensorSpec(w.shape, w.dtype, name) for name, w in weights.items()]

    def from_ids(*arrays: Tensor) -> dict[str, Tensor]:
        stand_ins = zip(weights.values(), arrays[len(INPUT_NAMES) :], strict=True)
        with keras.StatelessScope(list(stand_ins)):
            return padded_outputs(backend, *arrays[: len(INPUT_NAMES)])

    with _warnings_hidden():
        function = tf.function(from_ids, specs, autograph=False)
        proto, _ = tf2onnx.convert.from_function(function, specs, _OPSET)
    used = {name for node in proto.graph.node for name in node.input}
    for value in [each for each in proto.graph.input if each.name in weights]:
        if value.name in used:
            array = weights[value.name].numpy()
            proto.graph.initializer.append(onnx.numpy_helper.from_array(array, value.name))
        proto.graph.input.remove(value)
    return proto


def _quantize(path: str) -> None:
    from onnxruntime import quantization

    with _warnings_hidden():
        # Without reduce_range, the products overflow on processors that have AVX2 alone.
        quantization.quantize_dynamic(
            path, path, ["MatMul", "Gather"], per_channel=True, reduce_range=True
        )


def _outputs(path: str, check: ExportCheck) -> list[list[np.ndarray]]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return [
        check.rows_of(dict(zip(names, session.run(names, batch), strict=True)), batch)
        for batch in check.batches
    ]


@contextlib.contextmanager
def _warnings_hidden() -> Iterator[None]:
    """The converters give advice that is meant for us, not for the user."""
    disabled, handlers = logging.root.manager.disable, logging.root.handlers[:]
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(disabled)
        logging.root.handlers[:] = handlers
