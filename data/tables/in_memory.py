"""Tables that a program holds: a pandas DataFrame, a Hugging Face dataset or a list of dicts.

Each becomes a temporary file, so that one set of readers serves files and memory alike.
"""

import contextlib
import json
import os
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from core.errors import InputError
from core.files import write_lines
from data.tables.cells import as_cell


@contextlib.contextmanager
def temporary_files() -> Iterator[Callable[[str, Any], Any]]:
    """Yields a function that saves a table under a name, and returns its path.

    Any other value, such as a path, it returns as it is.
    """
    with tempfile.TemporaryDirectory(prefix="bertkit-", ignore_cleanup_errors=True) as folder:
        try:
            yield lambda name, value: _saved(value, os.path.join(folder, name))
        except InputError as error:  # The file is gone by the time that anyone reads this.
            error.args = (str(error).replace(folder + os.sep, "in-memory "),)
            raise


def _saved(value: Any, stem: str) -> Any:
    if _is_a(value, "datasets", "DatasetDict"):
        os.mkdir(stem)
        for split, dataset in value.items():
            _saved(dataset, os.path.join(stem, split))
        return stem
    if _is_a(value, "datasets", "Dataset"):
        from pyarrow import parquet

        # Parquet keeps the names of numbered labels.
        parquet.write_table(value.with_format("arrow")[:], f"{stem}.parquet")
        return f"{stem}.parquet"
    if _is_a(value, "pandas", "DataFrame"):
        rows = _rows_of_frame(value, stem)
    elif isinstance(value, list) and value and isinstance(value[0], Mapping):
        rows = value
    else:
        return value
    write_lines(f"{stem}.jsonl", (json.dumps(row, default=_plain) for row in rows))
    return f"{stem}.jsonl"


def _is_a(value: Any, module: str, name: str) -> bool:
    """Tests for a class without importing its library, which whoever holds one has done."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def _rows_of_frame(frame: Any, stem: str) -> list[dict[str, Any]]:
    if any(frame.index.names):  # As after set_index("id").
        frame = frame.reset_index(drop=set(frame.index.names) <= set(frame.columns))
    frame = frame.set_axis(list(map(str, frame.columns)), axis="columns")
    if not frame.columns.is_unique:
        raise InputError(f"{stem} has several columns of one name. Rename them.")
    return frame.to_dict("records")


def _plain(value: Any) -> Any:
    """Returns what JSON can hold of a NumPy value, a missing one, a set, a date and the like."""
    if _is_a(value, "pandas.api.typing", "NAType") or _is_a(value, "pandas.api.typing", "NaTType"):
        return None
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, set | frozenset):
        return sorted(value, key=str)
    return value.tolist() if hasattr(value, "tolist") else as_cell(value)
