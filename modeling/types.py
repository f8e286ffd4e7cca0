"""Names for what TensorFlow and Keras leave untyped."""

from collections.abc import Mapping
from typing import Any, TypeAlias

Tensor: TypeAlias = Any
Variable: TypeAlias = Any
# The arrays of data/batches/packing.py, as tensors.
Batch: TypeAlias = Mapping[str, Tensor]
