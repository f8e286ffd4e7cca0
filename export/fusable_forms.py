"""GELU and layer normalisation, spelled as ONNX Runtime needs them to make one kernel of each.

They use standard operations alone, so other runtimes read the file too.
"""

import functools
import math
from collections.abc import Mapping

import tensorflow as tf

from modeling.fused_ops import Op, erf_gelu, layer_norm, tanh_gelu
from modeling.types import Tensor

# The graph gets them as it gets weights. TensorFlow would rearrange products of constants.
NUMBERS = {
    "half": 0.5,
    "root_of_two": math.sqrt(2),
    "cubic_factor": 0.044715,
    "tanh_factor": math.sqrt(2 / math.pi),
}
Numbers = Mapping[str, Tensor]


def fusable_ops(numbers: Numbers) -> dict[Op, Op]:
    """Returns the replacements for `fused_ops.tracing`."""
    return {
        erf_gelu: functools.partial(_erf_gelu, numbers),
        tanh_gelu: functools.partial(_tanh_gelu, numbers),
        layer_norm: _layer_norm,
    }


def _erf_gelu(numbers: Numbers, x: Tensor) -> Tensor:
    return x * (tf.math.erf(x / numbers["root_of_two"]) + 1) * numbers["half"]


def _tanh_gelu(numbers: Numbers, x: Tensor) -> Tensor:
    inner = (x + tf.pow(x, 3) * numbers["cubic_factor"]) * numbers["tanh_factor"]
    return x * numbers["half"] * (tf.tanh(inner) + 1)


def _layer_norm(x: Tensor, gamma: Tensor, beta: Tensor, *, epsilon: float) -> Tensor:
    centred = x - tf.reduce_mean(x, -1, keepdims=True)
    variance = tf.reduce_mean(tf.pow(centred, 2), -1, keepdims=True)
    return centred / tf.sqrt(variance + epsilon) * gamma + beta
