"""A corpus's vectors and rows, kept in a folder.

`vectors.npy` has a row for each line of `rows.jsonl`: the vector of its first passage. Those of
long texts' other passages are in `passages.npy`, from each text's place in `passage_starts.npy`.
`index.json`, written last, says what they were made from.
"""

import array
import contextlib
import hashlib
import json
import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from core import permissions
from core.errors import InputError, log
from core.files import locked, make_folder, remove_temporaries, replacing, write_json
from core.json_text import json_line, read_json
from core.parallel import in_parts
from core.progress import Progress
from data.batches.examples import check_length
from data.tokenization.words import normalize
from inference.sentences import nearest
from tasks.embedding.npy import npy_bytes

_FORMAT_VERSION = 2
_INDEX, _VECTORS, _ROWS, _PASSAGES = "index.json", "vectors.npy", "rows.jsonl", "passages.npy"
_STARTS, _HASHES, _PASSAGE_STARTS = "row_starts.npy", "text_hashes.npy", "passage_starts.npy"
_FILES = (_INDEX, _VECTORS, _ROWS, _PASSAGES, _STARTS, _HASHES, _PASSAGE_STARTS)
_TEXTS_AT_ONCE = 2048
_LONG_TEXTS_AT_ONCE = 128
_TEXTS_CHECKED = 16

# A text, and the fields to show with it.
Row = tuple[str, dict[str, str]]
Embed = Callable[[list[str]], np.ndarray]
# Returns for each text the vectors of its passages after the first.
EmbedRest = Callable[[list[str]], list[np.ndarray]]


class VectorStore:
    """An index's files, mapped into memory, so that it goes on answering if they are replaced."""

    def __init__(self, folder: str) -> None:
        self.made_from: dict[str, Any] = read_json(os.path.join(folder, _INDEX))
        self.vectors, self._starts, self._hashes = (
            np.load(os.path.join(folder, name), "r") for name in (_VECTORS, _STARTS, _HASHES)
        )
        self._rows = np.memmap(os.path.join(folder, _ROWS), mode="r")
        self.has_passages = bool(self.made_from.get("has_passages"))
        self.passages, self._passage_starts = self.vectors[:0], np.zeros_like(self._starts)
        if self.has_passages:
            self.passages = np.load(os.path.join(folder, _PASSAGES), "r")
            self._passage_starts = np.load(os.path.join(folder, _PASSAGE_STARTS), "r")
        if not len(self.vectors) == len(self._hashes) == len(self._starts) - 1:
            raise ValueError("the files differ in their number of rows")
        if len(self._rows) != self._starts[-1]:
            raise ValueError("the rows were edited")
        if read_json(os.path.join(folder, _INDEX)) != self.made_from:
            raise ValueError("a writer has exchanged the files meanwhile")

    def row(self, index: int) -> Row:
        stored = json.loads(self._rows[self._starts[index] : self._starts[index + 1]].tobytes())
        return stored["text"], stored["fields"]

    def later_passages(self, index: int) -> np.ndarray:
        return self.passages[self._passage_starts[index] : self._passage_starts[index + 1]]

    def nearest(self, query: np.ndarray, kind: str, count: int) -> list[tuple[float, int, int]]:
        """Returns the best rows, each as its best passage's score, its index, and that passage."""
        [rows], [scores] = nearest(query, self.vectors, kind, count)
        found = [(float(score), int(row), 0) for score, row in zip(scores, rows, strict=True)]
        depth = count
        while True:  # The best passages may all be of a few rows.
            [places], [scores] = nearest(query, self.passages, kind, depth)
            rows = np.asarray(np.searchsorted(self._passage_starts, places, side="right")) - 1
            if len(set(rows)) >= count or depth >= len(self.passages):
                break
            depth *= 8
        numbers = places - self._passage_starts[rows] + 1
        found += zip(scores.tolist(), rows.tolist(), numbers.tolist(), strict=True)
        best: dict[int, tuple[float, int, int]] = {}
        for score, row, number in sorted(found, key=lambda each: (-each[0], each[1])):
            best.setdefault(row, (score, row, number))
        return list(best.values())[:count]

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
    embed_rest: EmbedRest,
    model_in_0_1: Callable[[], str],
) -> VectorStore:
    """Opens the index, after embedding the texts that have no vector yet.

    `model` and `corpus` are fingerprints. Only a writer takes the lock, so a reader needs no
    permission to write.
    """
    first_passages = {"format_version": _FORMAT_VERSION, "model": model, "corpus": corpus}
    made_from = first_passages | {"has_passages": True}
    store = _existing(folder)
    if store and store.made_from["format_version"] == 1:
        _upgrade(store, folder, model, model_in_0_1, embed)
    if store and store.made_from == made_from:
        for name in _FILES:
            with contextlib.suppress(OSError):  # The corpus may have become private since.
                permissions.restrict(os.path.join(folder, name))
        return store
    if store and store.made_from == first_passages and not os.access(folder, os.W_OK):
        return store  # Its hits say which texts it has cut.
    make_folder(folder)
    with locked(folder, waits=True):
        old = _existing(folder)
        if old and old.made_from == made_from:
            return old
        if os.path.exists(os.path.join(folder, _INDEX)) and not (
            old and old.made_from | {"corpus": corpus, "has_passages": True} == made_from
        ):
            log.info("The vectors in %s are damaged, or from another model or settings.", folder)
            old = None
        _write(folder, made_from, rows(), old, embed, embed_rest)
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
    embed_rest: EmbedRest,
) -> None:
    remove_temporaries(folder, _FILES.__contains__)
    index, *paths = (os.path.join(folder, name) for name in _FILES[:4])
    with contextlib.ExitStack() as stack:
        new_vectors, new_rows, new_passages = (stack.enter_context(replacing(p)) for p in paths)
        starts, hashes = _write_rows(new_rows, rows)
        kept = old.places_of(hashes) if old else np.full(len(hashes), -1)
        size = embed([]).shape[1]
        _write_vectors(new_vectors, new_rows, kept, size, old, embed)
        passage_starts = _write_passages(new_passages, new_rows, kept, size, old, embed_rest)
        # While the files are exchanged, they are of no model.
        write_json(index, {"format_version": _FORMAT_VERSION})
    for name, values in ((_STARTS, starts), (_HASHES, hashes), (_PASSAGE_STARTS, passage_starts)):
        with replacing(os.path.join(folder, name)) as path, open(path, "wb") as file:
            np.save(file, values)
    write_json(index, made_from)


def _write_rows(path: str, rows: Iterable[Row]) -> tuple[np.ndarray, np.ndarray]:
    starts, hashes = array.array("q", [0]), bytearray()
    with open(path, "wb") as file:
        for text, fields in rows:
            check_length(text)
            line = f"{json_line({'text': text, 'fields': fields})}\n".encode(errors="replace")
            starts.append(starts[-1] + len(line))
            embedded = normalize(text).encode(errors="replace")
            hashes.extend(hashlib.blake2b(embedded, digest_size=8).digest())
            file.write(line)
    if not hashes:
        raise InputError("the corpus holds no text.")
    return np.array(starts), np.frombuffer(hashes, "<u8")


def _write_vectors(
    path: str, rows_file: str, kept: np.ndarray, size: int, old: VectorStore | None, embed: Embed
) -> None:
    """Writes each row's first vector. `kept` has its index in the old store, or -1."""
    num_new = int(np.sum(kept < 0))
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


def _write_passages(
    path: str, rows_file: str, kept: np.ndarray, size: int, old: VectorStore | None, rest: EmbedRest
) -> np.ndarray:
    """Writes the vectors of each row's later passages, and returns where each row's start."""
    old = old if old and old.has_passages else None
    starts = array.array("q", [0])
    progress = Progress("Reading long texts to their ends", len(kept), "texts")
    with open(rows_file, "rb") as lines, open(path, "wb") as file, progress:
        file.writelines(npy_bytes((0, size), ()))
        for part in in_parts(progress.counting(zip(lines, kept, strict=True)), _LONG_TEXTS_AT_ONCE):
            new = iter(rest([json.loads(line)["text"] for line, at in part if at < 0 or not old]))
            for _, at in part:
                vectors = old.later_passages(at) if old and at >= 0 else next(new)
                file.write(vectors.astype("<f4").tobytes())
                starts.append(starts[-1] + len(vectors))
        file.seek(0)  # The header has room for any count.
        file.writelines(npy_bytes((starts[-1], size), ()))
    return np.array(starts)
