"""ONNX files for ONNX Runtime, in float32 or with int8 weights."""

import contextlib
import importlib.util
import json
import logging
import math
import os
import tempfile
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from core.errors import InputError
from core.files import write_json
from modeling.types import Tensor, Variable
from runtime.backends.tensorflow_backend import TensorFlowBackend
from runtime.export.padded_model import (
    INPUT_NAMES,
    INPUT_SPECS,
    SENTENCE_OUTPUT,
    ExportCheck,
    flattened,
    padded_outputs,
    settings_of,
)

_MODEL_FILE = "model.onnx"
_OPSET = 17
# An ONNX file is one protocol buffer, which holds 2 GiB. More weights go in a file beside it.
_MOST_BYTES_INSIDE = 2_000_000_000
_WEIGHTS_FILE = "model.onnx.data"
_ALIGNMENT = 1 << 16
# Rounding to int8 moves every output a little. A broken file's outputs are unrelated.
_LEAST_QUANTIZED_SIMILARITY = 0.8


def require_libraries() -> None:
    if not all(map(importlib.util.find_spec, ("tf2onnx", "onnxruntime"))):
        raise InputError("--format=onnx needs two more libraries: pip install tf2onnx onnxruntime")


def export(backend: TensorFlowBackend, folder: str, check: ExportCheck, quantizes: bool) -> float:
    """Returns the largest difference from the model."""
    import onnx

    graph, weights = _convert(backend)
    path = os.path.join(folder, _MODEL_FILE)
    is_large = 4 * sum(math.prod(weight.shape) for weight in weights.values()) > _MOST_BYTES_INSIDE
    if is_large:
        graph.graph.initializer.extend(_stored_beside(weights, folder))
    else:
        graph.graph.initializer.extend(
            onnx.numpy_helper.from_array(weight.numpy(), name) for name, weight in weights.items()
        )
    for value in graph.graph.input:
        batch, length = value.type.tensor_type.shape.dim
        batch.dim_param, length.dim_param = "batch", "length"
    settings = settings_of(backend.model)
    onnx.helper.set_model_props(graph, {key: json.dumps(value) for key, value in settings.items()})
    onnx.save(graph, path)
    del graph
    backend.model.spec.write(folder)
    write_json(os.path.join(folder, "export.json"), settings)

    exact = _outputs(path, check)
    difference = check.require_same(exact)
    if not quantizes:
        return difference
    _quantize(path, is_large)
    rounded = _outputs(path, check)
    before, after = flattened(exact), flattened(rounded)
    similarity = before @ after / (np.linalg.norm(before) * np.linalg.norm(after))
    if not similarity >= _LEAST_QUANTIZED_SIMILARITY:
        raise InputError("int8 changes this model's outputs too much. Export without --quantize.")
    return check.difference(rounded)


def _convert(backend: TensorFlowBackend) -> tuple[Any, dict[str, Variable]]:
    """The graph, and the weights that it lacks. tf2onnx would copy constants dozens of times."""
    import tf2onnx

    weights = {f"weight_{index}": weight for index, weight in enumerate(backend.variables())}
    specs = INPUT_SPECS + [tf.TensorSpec(w.shape, w.dtype, name) for name, w in weights.items()]

    def from_ids(*arrays: Tensor) -> dict[str, Tensor]:
        stand_ins = zip(weights.values(), arrays[len(INPUT_NAMES) :], strict=True)
        with keras.StatelessScope(list(stand_ins)):
            return padded_outputs(backend, *arrays[: len(INPUT_NAMES)])

    with _warnings_hidden():
        function = tf.function(from_ids, specs, autograph=False)
        proto, _ = tf2onnx.convert.from_function(function, specs, _OPSET)
    # Last, so that the other outputs have the same places in every export.
    proto.graph.output.sort(key=lambda output: output.name == SENTENCE_OUTPUT)
    used = {name for node in proto.graph.node for name in node.input}
    for value in [each for each in proto.graph.input if each.name in weights]:
        proto.graph.input.remove(value)
    return proto, {name: weight for name, weight in weights.items() if name in used}


def _stored_beside(weights: dict[str, Variable], folder: str) -> Iterator[Any]:
    """Writes the weights as ONNX's external data, and yields the tensors that point to it."""
    from onnx import TensorProto

    with open(os.path.join(folder, _WEIGHTS_FILE), "wb") as file:
        for name, weight in weights.items():
            # Only aligned data can be mapped into memory.
            file.write(bytes(-file.tell() % _ALIGNMENT))
            place = {"location": _WEIGHTS_FILE, "offset": file.tell()}
            place["length"] = file.write(np.ascontiguousarray(weight.numpy(), "<f4").data)
            yield TensorProto(
                name=name,
                dims=weight.shape,
                data_type=TensorProto.FLOAT,
                data_location=TensorProto.EXTERNAL,
                external_data=[{"key": key, "value": str(value)} for key, value in place.items()],
            )


def _quantize(path: str, is_large: bool) -> None:
    from onnxruntime import quantization

    folder = os.path.dirname(path)
    with _warnings_hidden(), tempfile.TemporaryDirectory(dir=folder) as rounded:
        quantization.quantize_dynamic(
            path,
            os.path.join(rounded, _MODEL_FILE),
            ["MatMul", "Gather"],
            per_channel=True,
            # Without it, the products overflow on processors that have AVX2 alone.
            reduce_range=True,
            use_external_data_format=is_large,
        )
        for name in os.listdir(rounded):
            os.replace(os.path.join(rounded, name), os.path.join(folder, name))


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
