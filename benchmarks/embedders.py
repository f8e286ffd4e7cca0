"""The workloads beside sentence-transformers: an epoch of training, and embedding a file."""

import functools
import os
from collections.abc import Callable

import numpy as np

from benchmarks.protocol import BATCH_SIZE, in_batches
from benchmarks.workloads import Inputs, Workload
from core.errors import InputError
from core.text import read_lines
from data.batches.order import shuffled
from tasks.embedding import metrics
from tasks.embedding.options import EmbedderOptions
from tasks.embedding.text_sets import SCORED, TextSet, TextSets, read_text_sets

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
# Each model, and its learning rate.
_MODELS = {"Tiny": ("google/bert_uncased_L-2_H-128_A-2", 3e-4), "MiniLM": (MINILM, 5e-5)}
_PEER = "sentence-transformers"
_LINES_A_ROUND = 2048


def training(size: str, data: str, inputs: Inputs) -> Workload:
    """Both take the same batches of the same pairs, and one function scores their vectors."""
    train, dev = (_read(path) for path in _files(data, inputs))
    rows = train.rows if train.kind == SCORED else _pairs_of_a_label(train.rows)
    steps_a_round = len(rows) // BATCH_SIZE // inputs.num_rounds
    mixed = [(rows[index].texts, rows[index].score) for index in shuffled(len(rows), 0)]
    rounds = in_batches(mixed, steps_a_round * BATCH_SIZE)[: inputs.num_rounds]
    model, rate = _MODELS[size]
    job = {
        "model": model,
        "learning_rate": rate,
        "is_scored": train.kind == SCORED,
        "rounds": rounds,
        "dev": [text for row in dev.rows for text in row.texts],
    }

    def score(vectors: np.ndarray) -> float:
        if dev.kind == SCORED:
            cosines = metrics.pair_cosines(vectors)
            return metrics.correlation_scores(cosines, [row.score for row in dev.rows])["spearman"]
        labels = np.array([row.label for row in dev.rows])
        return float(np.mean(labels[metrics.nearest_others(vectors, "cosine")] == labels))

    contestants = {"bertkit": "ours:train_embedder", _PEER: "peer_sentences:train"}
    title = f"Train an embedder, {size}, {data}"
    return Workload(title, "pairs", list(map(len, rounds)), contestants, job, score=score)


def embedding(inputs: Inputs) -> Workload:
    lines = list(filter(None, read_lines(inputs.corpus)))
    sample, *rounds = in_batches(lines, _LINES_A_ROUND)[: 1 + inputs.num_rounds]
    contestants = {"bertkit": "ours:embed", _PEER: "peer_sentences:embed"}
    job = {"model": MINILM, "sample": sample, "rounds": rounds}
    return Workload("Embed a file, MiniLM", "texts", list(map(len, rounds)), contestants, job)


def _files(data: str, inputs: Inputs) -> list[str]:
    names = ("train.tsv", "dev.tsv") if data == "STS-B" else ("train.csv", "test.csv")
    folders = [os.path.join(folder, data) for folder in inputs.glue_dirs]
    for folder in folders if data == "STS-B" else [inputs.banking77_dir or ""]:
        if os.path.isdir(folder):
            return [os.path.join(folder, name) for name in names]
    raise InputError(f"no folder holds {data}. See --glue_dir and --banking77_dir.")


def _read(path: str) -> TextSets:
    return read_text_sets([path], EmbedderOptions())


def _pairs_of_a_label(rows: list[TextSet]) -> list[TextSet]:
    """Each text with the next of its label, in a random order."""
    by_label: dict[str, list[str]] = {}
    for index in shuffled(len(rows), 0):
        by_label.setdefault(rows[index].label, []).append(rows[index].texts[0])
    return [
        TextSet((texts[n - 1], texts[n])) for texts in by_label.values() for n in range(len(texts))
    ]


WORKLOADS: dict[str, Callable[[Inputs], Workload]] = {
    **{
        f"embedder_{size}_{data}".lower().replace("-", ""): functools.partial(training, size, data)
        for size in _MODELS
        for data in ("STS-B", "Banking77")
    },
    "embed": embedding,
}
