"""Quantizing an ONNX export to int8, with a scale for each token and for each output channel.

ONNX Runtime's own dynamic quantization has one scale for a whole batch. A text's result then
depends on the texts beside it, and the outliers of a few tokens, such as [SEP], cost all the others
their precision. This is the vector-wise quantization of LLM.int8() (arXiv 2208.07339).
"""

import numpy as np
import onnx

from inference.onnx_backend import QUANTIZATION_PROPERTY

SCHEME = "per_token"
_MAX_INT8 = 127
# With AVX2 alone, two products are summed in int16, which larger weights would overflow.
_MAX_WEIGHT = 64
_MIN_MAGNITUDE = np.float32(1e-12)
_CONTRIB_DOMAIN = "com.microsoft"


def quantize(model: onnx.ModelProto) -> dict[str, np.ndarray]:
    """Rewrites the graph for int8 kernels and embeddings, and returns the weights that it lacks."""
    quantizer = _Quantizer(model.graph)
    quantizer.rewrite()
    model.opset_import.append(onnx.helper.make_opsetid(_CONTRIB_DOMAIN, 1))
    model.metadata_props.add(key=QUANTIZATION_PROPERTY, value=SCHEME)
    return quantizer.weights


class _Quantizer:
    def __init__(self, graph: onnx.GraphProto) -> None:
        self.weights: dict[str, np.ndarray] = {}
        self._graph = graph
        self._nodes: list[onnx.NodeProto] = []
        self._one = self._constant(np.float32(1))
        self._zero_point = self._constant(np.uint8(128))
        self._max_int8 = self._constant(np.float32(_MAX_INT8))
        self._min_magnitude = self._constant(_MIN_MAGNITUDE)
        # Queries, keys and values share their input.
        self._activations: dict[str, tuple[str, str]] = {}

    def rewrite(self) -> None:
        graph = self._graph
        matrices = {
            tensor.name: tensor
            for tensor in graph.initializer
            if len(tensor.dims) == 2 and tensor.data_type == onnx.TensorProto.FLOAT
        }
        for node in graph.node:
            if node.op_type == "MatMul" and node.input[1] in matrices:
                self._matmul(node, onnx.numpy_helper.to_array(matrices[node.input[1]]))
            elif node.op_type == "Gather" and node.input[0] in matrices:
                self._lookup(node, onnx.numpy_helper.to_array(matrices[node.input[0]]))
            else:
                self._nodes.append(node)
        used = {name for node in self._nodes for name in node.input}
        for name in matrices.keys() - used:
            graph.initializer.remove(matrices[name])
        del graph.node[:]
        graph.node.extend(self._nodes)

    def _matmul(self, node: onnx.NodeProto, kernel: np.ndarray) -> None:
        """x @ kernel = token_scales * (x_int8 @ kernel_int8) * channel_scales"""
        if (x := node.input[0]) not in self._activations:
            self._activations[x] = self._quantize_tokens(x)
        x_int8, token_scales = self._activations[x]
        kernel_int8, channel_scales = _quantize_weights(kernel, 0, _MAX_WEIGHT)
        weights, scales = self._constant(kernel_int8), self._constant(channel_scales.ravel())
        inputs = x_int8, weights, self._one, scales, self._zero_point
        product = self._add("MatMulIntegerToFloat", *inputs, domain=_CONTRIB_DOMAIN)
        self._add("Mul", product, token_scales, output=node.output[0])

    def _quantize_tokens(self, x: str) -> tuple[str, str]:
        """Returns the activations in 8 bits, and the scale of each token."""
        magnitudes = self._add("ReduceMax", self._add("Abs", x), axes=[-1])
        scales = self._add("Div", self._add("Max", magnitudes, self._min_magnitude), self._max_int8)
        levels = self._add("Div", x, scales)
        return self._add("QuantizeLinear", levels, self._one, self._zero_point), scales

    def _lookup(self, node: onnx.NodeProto, table: np.ndarray) -> None:
        """Looks up embeddings in an int8 table that has a scale for each row."""
        rows, scales = (
            self._add("Gather", self._constant(array), node.input[1])
            for array in _quantize_weights(table, 1, _MAX_INT8)
        )
        rows = self._add("Cast", rows, to=onnx.TensorProto.FLOAT)
        self._add("Mul", rows, scales, output=node.output[0])

    def _add(self, operation: str, *inputs: str, output: str = "", **attributes: object) -> str:
        """Appends a node, and returns its output's name."""
        output = output or f"int8/{operation}_{len(self._nodes)}"
        self._nodes.append(onnx.helper.make_node(operation, inputs, [output], **attributes))
        return output

    def _constant(self, value: np.ndarray | np.generic) -> str:
        name = f"int8/constant_{len(self.weights)}"
        self.weights[name] = np.asarray(value)
        return name


def _quantize_weights(matrix: np.ndarray, axis: int, limit: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns integers within ±`limit`, and the scales that the numbers along `axis` share."""
    scales = np.abs(matrix).max(axis, keepdims=True).clip(min=_MIN_MAGNITUDE) / limit
    return np.round(matrix / scales).astype(np.int8), scales.astype(np.float32)
