"""ONNX files for ONNX Runtime, with all that bertkit needs to run them itself."""

import contextlib
import dataclasses
import importlib.util
import logging
import os
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from core.errors import InputError
from core.files import write_json
from export.fusable_forms import NUMBERS, fusable_ops
from export.padded_model import (
    ABSTENTION_OUTPUTS,
    INPUT_SPECS,
    ExportCheck,
    padded_outputs,
    settings_of,
)
from inference.onnx_backend import OnnxBackend, open_session
from inference.tensorflow_backend import TensorFlowBackend
from model_io.exported import MODEL_FILE, SENTENCE_OUTPUT, WORDS_FILE, describe_weights
from model_io.stored_model import open_model
from model_io.trained_model import TrainedModel
from modeling.fused_ops import tracing
from modeling.types import Tensor, Variable

_OPSET = 17
# An ONNX file is one protocol buffer, which holds 2 GiB. More weights go in a file beside it.
_MAX_BYTES_INSIDE = 2_000_000_000
_ALIGNMENT = 1 << 16
# Quantization moves every output a little. A broken file's outputs are unrelated.
_MIN_INT8_COSINE = 0.8


def require_libraries() -> None:
    if not all(map(importlib.util.find_spec, ("tf2onnx", "onnxruntime"))):
        raise InputError("--format=onnx needs two more libraries: pip install tf2onnx onnxruntime")


def export(backend: TensorFlowBackend, folder: str, check: ExportCheck) -> float:
    """Writes the export, and returns its largest difference from the model."""
    graph, weights = _convert(backend, lambda *ids: padded_outputs(backend, *ids), INPUT_SPECS)
    # Last, so that the other outputs have the same places in every export.
    graph.graph.output.sort(
        key=lambda output: output.name in (SENTENCE_OUTPUT, *ABSTENTION_OUTPUTS)
    )
    for value in graph.graph.input:
        batch, length = value.type.tensor_type.shape.dim
        batch.dim_param, length.dim_param = "batch", "length"
    _save(graph, weights, os.path.join(folder, MODEL_FILE))
    del graph
    write_json(os.path.join(folder, "export.json"), settings_of(backend.model))
    _write_settings(backend.model, folder, quantization=None)
    if backend.model.head.has_word_logits:
        _export_word_logits(backend, os.path.join(folder, WORDS_FILE))
    return check.require_same(check.packed_outputs(reopen(backend.model, folder)))


def quantize(model: TrainedModel, folder: str, check: ExportCheck) -> float:
    """Turns the export into int8, and returns its largest difference from the model."""
    from export import quantization

    quantize_file(os.path.join(folder, MODEL_FILE))
    _write_settings(model, folder, quantization.SCHEME)
    outputs = check.packed_outputs(reopen(model, folder))
    if not check.cosine(outputs) >= _MIN_INT8_COSINE:
        raise InputError("int8 changes this model's outputs too much. Export without --quantize.")
    return check.difference(outputs)


def quantize_file(path: str) -> None:
    import onnx

    from export import quantization

    graph = onnx.load(path)
    with contextlib.suppress(FileNotFoundError):
        os.remove(f"{path}.data")
    _save(graph, quantization.quantize(graph), path)


def reopen(model: TrainedModel, folder: str) -> OnnxBackend:
    """Returns a backend for the export of `model` that is in the folder."""
    return OnnxBackend(TrainedModel.of(open_model(folder), model.head))


def _write_settings(model: TrainedModel, folder: str, quantization: str | None) -> None:
    """Writes the files that a model folder has beside its weights, less what names the run."""
    sentence = model.metadata.sentence
    metadata = dataclasses.replace(
        model.metadata,
        do_lower_case=model.spec.do_lower_case,
        input_settings=model.metadata.input_settings | {"max_seq_length": model.max_seq_length},
        sentence=sentence and dataclasses.replace(sentence, max_seq_length=model.sentence_length),
        run=None,
    )
    model.spec.write(folder, model.spec.noted_in(metadata))
    describe_weights(folder, model.stored.weights, model.stored.model_weight_names(), quantization)


def _export_word_logits(backend: TensorFlowBackend, path: str) -> None:
    """Writes the masked-LM head apart, since ONNX Runtime always computes all of a file."""
    size = backend.model.spec.config.hidden_size

    def from_vectors(vectors: Tensor) -> dict[str, Tensor]:
        with tracing(gradients=False):
            return {"logits": backend.network.word_logits(vectors)}

    _save(*_convert(backend, from_vectors, [tf.TensorSpec([None, size], name="vectors")]), path)
    sample = np.random.default_rng(0).standard_normal((3, size), np.float32)
    [found] = open_session(path).run(None, {"vectors": sample})
    if not np.allclose(found, from_vectors(tf.constant(sample))["logits"], rtol=1e-4, atol=1e-4):
        raise InputError("the export guesses other words than the model, so it was not kept.")


def _convert(
    backend: TensorFlowBackend, compute: Callable[..., dict[str, Tensor]], inputs: list[Any]
) -> tuple[Any, dict[str, Variable]]:
    """Returns the graph, and apart from it the weights, which tf2onnx would copy many times."""
    import tf2onnx

    weights = {f"weight_{index}": weight for index, weight in enumerate(backend.variables())}
    weights |= {name: tf.constant(value) for name, value in NUMBERS.items()}
    specs = inputs + [tf.TensorSpec(w.shape, w.dtype, name) for name, w in weights.items()]

    def traced(*arrays: Tensor) -> dict[str, Tensor]:
        given = dict(zip(weights, arrays[len(inputs) :], strict=True))
        stand_ins = [(weights[name], given[name]) for name in weights if name not in NUMBERS]
        with keras.StatelessScope(stand_ins), tracing(replacements=fusable_ops(given)):
            return compute(*arrays[: len(inputs)])

    with _warnings_hidden():
        function = tf.function(traced, specs, autograph=False)
        proto, _ = tf2onnx.convert.from_function(function, specs, _OPSET)
    used = {name for node in proto.graph.node for name in node.input}
    for value in [each for each in proto.graph.input if each.name in weights]:
        proto.graph.input.remove(value)
    return proto, {name: weight for name, weight in weights.items() if name in used}


def _save(graph: Any, weights: dict[str, Variable], path: str) -> None:
    import onnx

    if sum(np.asarray(weight).nbytes for weight in weights.values()) > _MAX_BYTES_INSIDE:
        graph.graph.initializer.extend(_stored_beside(weights, f"{path}.data"))
    else:
        graph.graph.initializer.extend(
            onnx.numpy_helper.from_array(np.asarray(weight), name)
            for name, weight in weights.items()
        )
    onnx.save(graph, path)


def _stored_beside(weights: dict[str, Variable], path: str) -> Iterator[Any]:
    """Writes the weights as ONNX's external data, and yields the tensors that point to it."""
    # onnx's own writer makes a file that only its owner can read, and does not align it.
    from onnx import TensorProto, helper

    with open(path, "wb") as file:
        for name, weight in weights.items():
            # Only aligned data can be mapped into memory.
            file.write(bytes(-file.tell() % _ALIGNMENT))
            place = {"location": os.path.basename(path), "offset": file.tell()}
            array = np.asarray(weight)
            place["length"] = file.write(array.tobytes())
            yield TensorProto(
                name=name,
                dims=array.shape,
                data_type=helper.np_dtype_to_tensor_dtype(array.dtype),
                data_location=TensorProto.EXTERNAL,
                external_data=[{"key": key, "value": str(value)} for key, value in place.items()],
            )


@contextlib.contextmanager
def _warnings_hidden() -> Iterator[None]:
    """Hides the converter's advice, which is meant for us and not for the user."""
    disabled, handlers = logging.root.manager.disable, logging.root.handlers[:]
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(disabled)
        logging.root.handlers[:] = handlers
