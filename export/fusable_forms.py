"""GELU and layer normalisation, spelled as ONNX Runtime needs them to make one kernel of each.

They use standard operations alone, so other runtimes read the file too.
"""

import functools
import math
from collections.abc import Callable, Mapping

import tensorflow as tf

from modeling.types import Tensor

# The graph gets them as it gets weights. TensorFlow would rearrange products of constants.
NUMBERS = {
    "half": 0.5,
    "root_of_two": math.sqrt(2),
    "cubic_factor": 0.044715,
    "tanh_factor": math.sqrt(2 / math.pi),
}
Numbers = Mapping[str, Tensor]


def fusable_pieces(numbers: Numbers) -> dict[str, Callable[..., Tensor]]:
    """By the names of the pieces that they replace."""
    return {
        "erf_gelu": functools.partial(_erf_gelu, numbers),
        "tanh_gelu": functools.partial(_tanh_gelu, numbers),
        "_normalized": _normalized,
    }


def _erf_gelu(numbers: Numbers, x: Tensor) -> Tensor:
    return x * (tf.math.erf(x / numbers["root_of_two"]) + 1) * numbers["half"]


def _tanh_gelu(numbers: Numbers, x: Tensor) -> Tensor:
    inner = (x + tf.pow(x, 3) * numbers["cubic_factor"]) * numbers["tanh_factor"]
    return x * numbers["half"] * (tf.tanh(inner) + 1)


def _normalized(gamma: Tensor, beta: Tensor, *terms: Tensor, epsilon: float, **_: object) -> Tensor:
    total = sum(terms[1:], terms[0])
    centred = total - tf.reduce_mean(total, -1, keepdims=True)
    variance = tf.reduce_mean(tf.pow(centred, 2), -1, keepdims=True)
    return centred / tf.sqrt(variance + epsilon) * gamma + beta
