"""A corpus's vectors and rows, kept in a folder.

`vectors.npy` has a row for each line of `rows.jsonl`. `index.json`, written last, says what they
were made from.
"""

import array
import contextlib
import hashlib
import json
import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from apps.search.corpus_rows import Row
from core import permissions
from core.errors import InputError, log
from core.files import locked, make_folder, remove_temporaries, replacing, write_json
from core.json_text import json_line, read_json
from core.parallel import in_parts
from core.progress import Progress
from tasks.embedding.npy import npy_bytes

_FORMAT_VERSION = 2
_FILES = _INDEX, _VECTORS, _ROWS, _STARTS, _HASHES = (
    *("index.json", "vectors.npy", "rows.jsonl"),
    *("row_starts.npy", "text_hashes.npy"),
)
_TEXTS_AT_ONCE = 2048
_TEXTS_CHECKED = 16

Embed = Callable[[list[str]], np.ndarray]


class VectorStore:
    """An index's files, mapped into memory, so that it goes on answering if they are replaced."""

    def __init__(self, folder: str) -> None:
        self.made_from: dict[str, Any] = read_json(os.path.join(folder, _INDEX))
        self.vectors, self._starts, self._hashes = (
            np.load(os.path.join(folder, name), "r") for name in (_VECTORS, _STARTS, _HASHES)
        )
        self._rows = np.memmap(os.path.join(folder, _ROWS), mode="r")
        if not len(self.vectors) == len(self._hashes) == len(self._starts) - 1:
            raise ValueError("the files differ in their number of rows")
        if len(self._rows) != self._starts[-1]:
            raise ValueError("the rows were edited")
        if read_json(os.path.join(folder, _INDEX)) != self.made_from:
            raise ValueError("a writer has exchanged the files meanwhile")

    def row(self, index: int) -> Row:
        stored = json.loads(self._rows[self._starts[index] : self._starts[index + 1]].tobytes())
        return stored["text"], stored["fields"]

    def places_of(self, hashes: np.ndarray) -> np.ndarray:
        """Returns for each text's hash a row that has it, or -1."""
        order = np.argsort(self._hashes)
        places = order[np.searchsorted(self._hashes, hashes, sorter=order).clip(max=len(order) - 1)]
        return np.where(self._hashes[places] == hashes, places, -1)


def up_to_date_store(
    folder: str,
    model: str,
    corpus: str,
    rows: Callable[[], Iterable[Row]],
    embed: Embed,
    model_in_0_1: Callable[[], str],
) -> VectorStore:
    """Opens the index, after embedding the texts that have no vector yet.

    `model` and `corpus` are fingerprints. Only a writer takes the lock, so a reader needs no
    permission to write.
    """
    made_from = {"format_version": _FORMAT_VERSION, "model": model, "corpus": corpus}
    store = _existing(folder)
    if store and store.made_from["format_version"] == 1:
        _upgrade(store, folder, model, model_in_0_1, embed)
    if store and store.made_from == made_from:
        for name in _FILES:
            with contextlib.suppress(OSError):  # The corpus may have become private since.
                permissions.restrict(os.path.join(folder, name))
        return store
    make_folder(folder)
    with locked(folder, waits=True):
        old = _existing(folder)
        if old and old.made_from == made_from:
            return old
        if os.path.exists(os.path.join(folder, _INDEX)) and not (
            old and old.made_from | {"corpus": corpus} == made_from
        ):
            log.info("The vectors in %s are damaged, or from another model or settings.", folder)
            old = None
        _write(folder, made_from, rows(), old, embed)
        return VectorStore(folder)


def _existing(folder: str) -> VectorStore | None:
    names = os.listdir(folder) if os.path.isdir(folder) else []
    is_ours = _INDEX in names and "format_version" in read_json(os.path.join(folder, _INDEX))
    if not is_ours and any(not name.startswith(".") for name in names):
        raise InputError(f"{folder} holds other files. Name an empty folder with --index_dir.")
    try:
        return VectorStore(folder)
    except (OSError, ValueError, EOFError):
        return None


def _upgrade(
    store: VectorStore, folder: str, model: str, model_in_0_1: Callable[[], str], embed: Embed
) -> None:
    """Adopts an index of version 0.1, if its vectors are the model's.

    That version's fingerprint missed changes of a matrix, and its writers could leave zeros.
    """
    stored, index = store.made_from, os.path.join(folder, _INDEX)
    if stored.get("model") != model:
        if stored.get("model") != model_in_0_1():
            return
        places = np.unique(np.linspace(0, len(store.vectors) - 1, _TEXTS_CHECKED, dtype=int))
        fresh = embed([store.row(place)[0] for place in places])
        if np.linalg.norm(fresh - store.vectors[places]) > 1e-4 * np.linalg.norm(fresh):
            return
    if store.vectors.any(axis=1).all():
        store.made_from = stored | {"format_version": _FORMAT_VERSION, "model": model}
        with contextlib.suppress(InputError), locked(folder):  # Else it is checked again next time.
            if read_json(index) == stored:
                store.made_from["corpus"] = None  # It may have been decoded otherwise then.
                write_json(index, store.made_from)


def _write(
    folder: str,
    made_from: dict[str, Any],
    rows: Iterable[Row],
    old: VectorStore | None,
    embed: Embed,
) -> None:
    remove_temporaries(folder, _FILES.__contains__)
    index, vectors_file, rows_file = (os.path.join(folder, name) for name in _FILES[:3])
    with replacing(rows_file) as new_rows, replacing(vectors_file) as new_vectors:
        starts, hashes = _write_rows(new_rows, rows)
        _write_vectors(new_vectors, new_rows, hashes, old, embed)
        # While the files are exchanged, they are of no model.
        write_json(index, {"format_version": _FORMAT_VERSION})
    for name, values in ((_STARTS, starts), (_HASHES, hashes)):
        with replacing(os.path.join(folder, name)) as path, open(path, "wb") as file:
            np.save(file, values)
    write_json(index, made_from)


def _write_rows(path: str, rows: Iterable[Row]) -> tuple[np.ndarray, np.ndarray]:
    starts, hashes = array.array("q", [0]), bytearray()
    with open(path, "wb") as file:
        for text, fields in rows:
            line = f"{json_line({'text': text, 'fields': fields})}\n".encode(errors="replace")
            starts.append(starts[-1] + len(line))
            hashes.extend(hashlib.blake2b(text.encode(errors="replace"), digest_size=8).digest())
            file.write(line)
    if not hashes:
        raise InputError("the corpus holds no text.")
    return np.array(starts), np.frombuffer(hashes, "<u8")


def _write_vectors(
    path: str,
    rows_file: str,
    hashes: np.ndarray,
    old: VectorStore | None,
    embed: Embed,
) -> None:
    kept = old.places_of(hashes) if old else np.full(len(hashes), -1)
    num_new, size = int(np.sum(kept < 0)), embed([]).shape[1]
    log.info(f"Embedding {num_new:,} texts, and keeping the vectors of {len(kept) - num_new:,}.")

    def parts(lines: Iterable[bytes]) -> Iterator[np.ndarray]:
        for part in in_parts(zip(lines, kept, strict=True), _TEXTS_AT_ONCE):
            places = np.array([place for _, place in part])
            vectors = np.empty((len(part), size), np.float32)
            vectors[places < 0] = embed([json.loads(line)["text"] for line, at in part if at < 0])
            if old:
                vectors[places >= 0] = old.vectors[places[places >= 0]]
            yield from vectors

    progress = Progress("Embedding", len(kept), "texts")
    with open(rows_file, "rb") as lines, open(path, "wb") as file, progress:
        file.writelines(npy_bytes((len(kept), size), progress.counting(parts(lines))))
