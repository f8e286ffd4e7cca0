"""Writing vectors in NumPy's format."""

import io
from collections.abc import Iterable, Iterator

import numpy as np


def npy_bytes(shape: tuple[int, int], rows: Iterable[np.ndarray]) -> Iterator[bytes]:
    """Yields a .npy file's bytes, without holding its array."""
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        header, {"descr": "<f4", "fortran_order": False, "shape": shape}
    )
    yield header.getvalue()
    yield from (row.astype("<f4").tobytes() for row in rows)
