"""Targets and weights for many labels, of which an example has few."""

import dataclasses
from collections.abc import Sequence
from typing import Any


@dataclasses.dataclass(frozen=True, slots=True)
class SparseVector(Sequence[float]):
    """`values` at `indices`, and `rest` everywhere else. It is spelled out only in a batch."""

    size: int
    indices: tuple[int, ...] = ()
    values: tuple[float, ...] = ()
    rest: float = 0.0

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, index: Any) -> Any:
        return self.__array__()[index]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        import numpy as np  # Too slow for --help, which imports the labels.

        array = np.full(self.size, self.rest, dtype or np.float32)
        array[list(self.indices)] = self.values
        return array
