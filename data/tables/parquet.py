"""Parquet files, and the names that Hugging Face stores in them for numbered labels."""

import contextlib
import json
from collections.abc import Iterator
from typing import Any

import pyarrow
from pyarrow import parquet

from core import filesystem
from core.decompression import check_expansion
from core.errors import InputError
from data.tables.cells import UNLABELLED, as_cell

# Few, since a long value that is stored once may stand in every row.
_ROWS_PER_BATCH = 16
_BYTES_PER_ROW = 32
# So much is unpacked before any is used, so that a refusal comes early.
_PRECHECK_BYTES = 256 << 20


def read_columns(path: str) -> dict[str, tuple[str, ...]]:
    """Returns each column, with the names of its labels if the file has them."""
    with _opened(path) as file:
        check_expansion(path, filesystem.size(path), _stated_size(file.metadata))
        for size, _ in _batches(path, file):
            if size > _PRECHECK_BYTES:
                break
        schema = file.schema_arrow
    if len(set(schema.names)) < len(schema.names):
        raise InputError(f"{path} has several columns of one name. Rename them.")
    try:
        features = dict(json.loads(schema.metadata[b"huggingface"])["info"]["features"])
    except (KeyError, TypeError, ValueError):
        features = {}
    return {name: _label_names(features.get(name)) for name in schema.names}


def read_cells(path: str, columns: dict[str, tuple[str, ...]]) -> Iterator[list[str]]:
    """Yields each row's cells, with names in place of numbered labels."""
    with _opened(path) as file:
        for _, batch in _batches(path, file):
            values = [_values(path, name, batch[name]) for name in columns]
            for row in zip(*values, strict=True):
                yield list(map(as_cell, map(_named, row, columns.values())))


def _values(path: str, name: str, column: Any) -> Any:
    if getattr(column.type, "unit", None) == "ns":  # Python's times have no nanoseconds.
        column = column.cast(pyarrow.string())
    try:
        return column.to_pylist()
    except ValueError as error:
        raise InputError(f"{path}: cannot read the column {name!r}. Remove it.\n{error}") from error


def _named(value: Any, labels: tuple[str, ...]) -> Any:
    """Replaces numbered labels by their names. Hugging Face has -1 for none."""
    if labels and isinstance(value, list):
        return [_named(item, labels) for item in value]
    if labels and isinstance(value, int) and value < len(labels):
        none = "" if UNLABELLED in labels else UNLABELLED
        return labels[value] if value >= 0 else none
    return value


@contextlib.contextmanager
def _opened(path: str) -> Iterator[Any]:
    try:
        with filesystem.opened(path, "rb") as file:
            # Arrow asks a file whether it is closed, which TensorFlow's cannot say.
            if not hasattr(file, "closed"):
                file.closed = False
            yield parquet.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
    except (pyarrow.ArrowException, OSError, UnicodeDecodeError, OverflowError) as error:
        raise InputError(f"{path} is a Parquet file, damaged or cut short: {error}") from error


def _stated_size(metadata: Any) -> int:
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    parts = (group.column(index) for group in groups for index in range(group.num_columns))
    stored = sum(part.total_uncompressed_size + part.num_values for part in parts)
    return int(stored + _BYTES_PER_ROW * metadata.num_rows)


def _batches(path: str, file: Any) -> Iterator[tuple[int, Any]]:
    """Yields each batch, after the bytes that have been unpacked so far."""
    packed, size = filesystem.size(path), 0
    for batch in file.iter_batches(_ROWS_PER_BATCH, use_threads=False):
        size += batch.get_total_buffer_size()
        check_expansion(path, packed, size)
        yield size, batch


def _label_names(feature: Any) -> tuple[str, ...]:
    """Finds a feature's label names. A list is described as [label], or {"feature": label}."""
    if isinstance(feature, list) and feature:
        return _label_names(feature[0])
    if not isinstance(feature, dict):
        return ()
    if feature.get("_type") == "ClassLabel":
        return tuple(map(str, feature.get("names") or ()))
    return _label_names(feature.get("feature"))
