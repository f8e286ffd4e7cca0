"""Names for what TensorFlow and Keras leave untyped."""

from typing import Any, TypeAlias

Tensor: TypeAlias = Any
Variable: TypeAlias = Any
