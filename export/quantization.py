"""Rounding an ONNX export to int8, but for the few matrix products that it would hurt.

ONNX Runtime rounds a product's input to 256 levels between its least and its greatest number. In
some of BERT's layers a few numbers are a hundred times the others, and those are then lost.
"""

import collections
import math
import os
import tempfile
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from core.progress import Progress
from export.onnx_export import warnings_hidden
from inference.onnx_backend import open_session
from model_io.exported import MODEL_FILE

# A product is kept in float if it does this many times the median harm for its size.
_UNUSUAL_HARM = 4
# At most this share of the arithmetic, so that the speed remains.
_MAX_IN_FLOAT = 1 / 7
_SWITCH = "rounded_input"


def quantize(folder: str, float_inputs: Collection[str] = ()) -> None:
    """The products that read the tensors named in `float_inputs` stay as they are."""
    from onnxruntime import quantization

    path = os.path.join(folder, MODEL_FILE)
    products = _products_by_input(_graph_of(path))
    names = [node.name for name in float_inputs for node, _ in products[name]]
    with warnings_hidden(), tempfile.TemporaryDirectory(dir=folder) as rounded:
        quantization.quantize_dynamic(
            path,
            os.path.join(rounded, MODEL_FILE),
            ["MatMul", "Gather"],
            per_channel=True,
            # Without it, the products overflow on processors that have AVX2 alone.
            reduce_range=True,
            # It first makes a MatMul of each Gemm, under a longer name.
            nodes_to_exclude=[name + ending for name in names for ending in ("", "_MatMul")],
            use_external_data_format=os.path.exists(f"{path}.data"),
        )
        for name in os.listdir(rounded):
            os.replace(os.path.join(rounded, name), os.path.join(folder, name))


def sensitive_layers(folder: str, compute: Callable[[Any], np.ndarray]) -> tuple[list[str], int]:
    """The tensors that are better not rounded, and how many were tried.

    `compute` gives a session's outputs on some real texts. Each tensor is rounded alone in turn.
    """
    probe = _Probe(folder)
    exact, harms = compute(probe), {}
    with Progress("Trying layers", len(probe.sizes), "layers") as progress:
        for number, name in enumerate(probe.sizes):
            probe.rounded = number
            harms[name] = float(np.mean(np.square(compute(probe) - exact)))
            progress.update(number + 1)
    return worth_keeping(harms, probe.sizes), len(harms)


def worth_keeping(harms: Mapping[str, float], sizes: Mapping[str, int]) -> list[str]:
    rates = {name: harms[name] / sizes[name] for name in harms}
    least = _UNUSUAL_HARM * np.median(list(rates.values()))
    room, kept = _MAX_IN_FLOAT * sum(sizes.values()), []
    for name in sorted(rates, key=rates.__getitem__, reverse=True):
        if rates[name] > least and sizes[name] <= room:
            kept.append(name)
            room -= sizes[name]
    return kept


class _Probe:
    """A session of the float model, in which the input numbered `rounded` goes through int8."""

    rounded = -1

    def __init__(self, folder: str) -> None:
        import onnx

        model = _graph_of(os.path.join(folder, MODEL_FILE))
        products = _products_by_input(model)
        self.sizes = {name: sum(size for _, size in each) for name, each in products.items()}
        switch = onnx.helper.make_tensor_value_info(_SWITCH, onnx.TensorProto.INT64, [])
        model.graph.input.append(switch)
        for number, (name, readers) in enumerate(products.items()):
            model.graph.node.extend(_rounding_nodes(name, number))
            for node, _ in readers:
                node.input[0] = f"{name}/chosen"
        # Beside the model, since it may point to a file of weights.
        onnx.save(model, path := os.path.join(folder, "probe.onnx"))
        self._session = open_session(path)
        self.get_outputs = self._session.get_outputs
        os.remove(path)

    def run(self, names: list[str], arrays: Mapping[str, np.ndarray]) -> list[np.ndarray]:
        return self._session.run(names, {**arrays, _SWITCH: np.array(self.rounded, np.int64)})


def _rounding_nodes(name: str, number: int) -> list[Any]:
    from onnx.helper import make_node

    parts = [f"{name}/{part}" for part in ("int8", "scale", "zero")]
    return [
        make_node("Constant", [], [f"{name}/number"], value_int=number),
        make_node("Equal", [_SWITCH, f"{name}/number"], [f"{name}/is_quantized"]),
        make_node("DynamicQuantizeLinear", [name], parts),
        make_node("DequantizeLinear", parts, [f"{name}/rounded"]),
        make_node("Where", [f"{name}/is_quantized", f"{name}/rounded", name], [f"{name}/chosen"]),
    ]


def _graph_of(path: str) -> Any:
    import onnx

    return onnx.load(path, load_external_data=False)


def _products_by_input(model: Any) -> dict[str, list[tuple[Any, int]]]:
    """The nodes that multiply by weights, each with the number of those."""
    sizes = {tensor.name: math.prod(tensor.dims) for tensor in model.graph.initializer}
    products = collections.defaultdict(list)
    for node in model.graph.node:
        if node.op_type in ("MatMul", "Gemm") and node.input[1] in sizes:
            products[node.input[0]].append((node, sizes[node.input[1]]))
    return products
