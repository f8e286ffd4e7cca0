"""The work that all contestants do: real examples, divided into rounds."""

import dataclasses
import functools
import itertools
import operator
import os
import random
from collections.abc import Callable
from typing import Any

import numpy as np

import bertkit
from benchmarks.protocol import BATCH_SIZE, MAX_SEQ_LENGTH, in_batches
from core.files import write_lines
from core.text import TextFile, read_lines
from data.batches.examples import Example, encode_texts
from data.records.record_files import RecordIndex
from model_io.stored_model import open_model
from modeling.config import BertConfig
from modeling.flops import dense_width, masked_lm_flops
from tasks.classification.glue_files import glue_task, read_rows

BASE = "google-bert/bert-base-uncased"
MODERNBERT = "answerdotai/ModernBERT-base"

# transformers' group_by_length sorts this many batches' worth at a time.
_GROUPED_BATCHES = 50
_GROUPING_PEER = "transformers, group_by_length"
_FOLDER = "bertkit on TensorFlow"
_LATENCY_CALLS = 20
_PREDICTED_ROWS = 256


@dataclasses.dataclass(frozen=True)
class Workload:
    title: str
    # What is counted, and how many of them each round has.
    unit: str
    amounts: list[float]
    # Each as "module:function" in this package. Ours come first.
    contestants: dict[str, str]
    job: dict[str, Any]
    # The operations that each round would take with nothing but its dense and output layers.
    useful_operations: list[float] | None = None
    # For a contestant whose rounds are cut otherwise: the others' tokens in each, over its own.
    time_scales: dict[str, list[float]] = dataclasses.field(default_factory=dict)
    # For an embedder: from its vectors of the dev set, after the last round, to its score.
    score: Callable[[np.ndarray], float] | None = None


@dataclasses.dataclass(frozen=True)
class Inputs:
    glue_dirs: list[str]
    corpus: str
    scratch: str
    num_rounds: int
    banking77_dir: str | None = None

    def task(self, name: str, model: str = BASE) -> list[dict[str, Any]]:
        """The task's training examples, shuffled."""
        task = glue_task(name)
        assert task.train is not None
        paths = [task.train.path_in(os.path.join(folder, name), "") for folder in self.glue_dirs]
        path = next(filter(os.path.exists, paths), paths[0])
        rows = read_rows(TextFile(path), task.train, task.labels, "", skip_bad_rows=False)
        tokenizer = bertkit.load_tokenizer(model)
        examples = encode_texts((row.texts for row in rows), tokenizer, MAX_SEQ_LENGTH, path)
        for example, row in zip(examples, rows, strict=True):
            example.targets = [row.target or 0]
        random.Random(0).shuffle(examples)
        return list(map(_plain, examples))


def _plain(example: Example) -> dict[str, Any]:
    fields = dataclasses.asdict(example).items()
    return {name: np.asarray(values).tolist() for name, values in fields if values is not None}


def _length(example: dict[str, Any]) -> int:
    return len(example["token_ids"])


def _tokens(examples: list[dict[str, Any]]) -> int:
    return sum(map(_length, examples))


def _masks(examples: list[dict[str, Any]]) -> int:
    return int(sum(sum(each.get("weights", [])[1:]) for each in examples))


def _training(
    title: str, config: BertConfig, contestants: dict[str, str], rounds: list[list[Any]], **job: Any
) -> Workload:
    parameters = config.num_hidden_layers * config.hidden_size * dense_width(config)
    operations = [
        6.0 * parameters * _tokens(each) + 3 * masked_lm_flops(config, _masks(each))
        for each in rounds
    ]
    return Workload(
        title,
        "examples",
        [len(each) for each in rounds],
        {"bertkit": "ours:train", **contestants},
        {"config": config.to_dict(), "rounds": rounds, "precision": "float32", **job},
        operations if job.get("precision", "float32") == "float32" else None,
    )


def fine_tuning(
    name: str,
    steps: int,
    inputs: Inputs,
    precision: str = "float32",
    against_keras: bool = False,
    model: str = BASE,
) -> Workload:
    """The examples are whole batches of group_by_length, from all along its order of length.

    That contestant takes them as they are, short and long in each round. The others take them
    shuffled, in `steps` batches a round.
    """
    examples, num_rounds = inputs.task(name, model), inputs.num_rounds
    grouped = in_batches(sorted(examples[: _GROUPED_BATCHES * BATCH_SIZE], key=_length))
    count = steps * num_rounds
    chosen = [grouped[int((index + 0.5) * len(grouped) / count)] for index in range(count)]
    to_and_fro = itertools.cycle([*range(num_rounds), *reversed(range(num_rounds))])
    grouped_rounds: list[list[Any]] = [[] for _ in range(num_rounds)]
    for batch, number in zip(chosen, to_and_fro, strict=False):
        grouped_rounds[number] += batch
    pool = [each for batch in chosen for each in batch]
    rounds = in_batches(random.Random(0).sample(pool, len(pool)), steps * BATCH_SIZE)
    peers = {"transformers": "peer_torch:train", _GROUPING_PEER: "peer_torch:train_grouped"}
    ratios = map(operator.truediv, map(_tokens, rounds), map(_tokens, grouped_rounds))
    time_scales = {_GROUPING_PEER: list(ratios)}
    if against_keras:
        peers, time_scales = {"keras-hub": "peer_keras:train"}, {}
        rounds = in_batches(examples)[: inputs.num_rounds]
    model_name = "Base" if model == BASE else os.path.basename(model)
    workload = _training(
        f"Fine-tune {model_name}, {name}" + f", {precision}" * (precision != "float32"),
        open_model(model).spec.config,
        peers,
        rounds,
        grouped_rounds=grouped_rounds,
        model=model,
        precision=precision,
        num_labels=len(glue_task(name).labels),
        # We plan our batch shapes as a real run would: on other examples, for three epochs.
        sample=examples[-4096:],
        num_steps=3 * len(examples) // BATCH_SIZE,
    )
    return dataclasses.replace(workload, time_scales=time_scales)


def pretraining(size: str, steps: int, inputs: Inputs) -> Workload:
    path = os.path.join(inputs.scratch, "records")
    if not os.path.exists(path):
        flags = {"input_file": inputs.corpus, "vocab_file": BASE, "dupe_factor": 1}
        bertkit.run("create_pretraining_data", **flags, output_file=path)
    file = RecordIndex().open(path)
    assert file is not None
    examples = [_plain(e) for n in range(min(64, file.num_blocks)) for e in file.examples(n)]
    return _training(
        f"Pre-train {size.title()}",
        BertConfig.named(size),
        {"transformers": "peer_torch:train"},
        in_batches(examples, steps * BATCH_SIZE)[: inputs.num_rounds],
        sample=examples[-4096:],
        num_steps=100_000,
    )


def prediction(inputs: Inputs) -> Workload:
    """The rounds are parts of one file, and the part before them is the warm-up."""
    sample, *rounds = in_batches(inputs.task("MRPC"), _PREDICTED_ROWS)[: 1 + inputs.num_rounds]
    contestants = {
        "bertkit": "ours:predict_export",
        _FOLDER: "ours:predict",
        "ONNX Runtime": "peer_torch:predict_onnx",
    }
    job = {**_classifier(inputs), "sample": sample, "rounds": rounds}
    return Workload(
        "Predict by export, Base, MRPC", "examples", list(map(len, rounds)), contestants, job
    )


def latency(inputs: Inputs) -> Workload:
    lines = [line for line in read_lines(inputs.corpus) if 8 <= len(line.split()) <= 12]
    rounds = in_batches(lines, _LATENCY_CALLS)[: inputs.num_rounds]
    contestants = {
        "bertkit": "ours:respond_export",
        _FOLDER: "ours:respond",
        "transformers pipeline": "peer_torch:respond",
        "ONNX Runtime": "peer_torch:respond_onnx",
    }
    job = {**_classifier(inputs), "rounds": rounds}
    return Workload(
        "One sentence by export, Base", "calls", list(map(len, rounds)), contestants, job
    )


def tokenizing(inputs: Inputs) -> Workload:
    """Every round is the whole corpus, with a new tokenizer that has nothing cached."""
    path = os.path.join(inputs.scratch, "vocab.txt")
    write_lines(path, bertkit.load_tokenizer(BASE).inv_vocab)
    lines = list(filter(None, read_lines(inputs.corpus)))
    contestants = {"bertkit": "ours:tokenize", "tokenizers": "peer_torch:tokenize"}
    job = {"vocab_file": path, "lines": lines, "rounds": list(range(inputs.num_rounds))}
    megabytes = sum(len(line.encode()) for line in lines) / 1e6
    return Workload("Tokenize", "MB", [megabytes] * inputs.num_rounds, contestants, job)


def _classifier(inputs: Inputs) -> dict[str, str]:
    """Base with a head from one step of training. The speed does not depend on what it learned."""
    run, exported = (os.path.join(inputs.scratch, name) for name in ("run", "classifier"))
    if not os.path.exists(exported):
        write_lines(table := f"{run}.csv", ["text,label", "yes,1", "no,0"])
        flags = {"train_batch_size": 2, "num_train_epochs": 1, "eval_fraction": 0, "do_train": True}
        bertkit.run(
            "run_classifier", **flags, train_file=table, init_checkpoint=BASE, output_dir=run
        )
        bertkit.run("export", model=run, format="huggingface", output_dir=exported)
        bertkit.run("export", model=run, format="onnx", output_dir=f"{exported}-onnx")
    return {"model": exported, "export": f"{exported}-onnx"}


WORKLOADS: dict[str, Callable[[Inputs], Workload]] = {
    "mrpc": functools.partial(fine_tuning, "MRPC", 2),
    "mnli": functools.partial(fine_tuning, "MNLI", 4),
    "sst2": functools.partial(fine_tuning, "SST-2", 4),
    "mrpc_bfloat16": functools.partial(fine_tuning, "MRPC", 4, precision="bfloat16"),
    "mrpc_keras_hub": functools.partial(fine_tuning, "MRPC", 1, against_keras=True),
    "mrpc_modernbert": functools.partial(fine_tuning, "MRPC", 2, model=MODERNBERT),
    "pretrain_base": functools.partial(pretraining, "base", 1),
    "pretrain_tiny": functools.partial(pretraining, "tiny", 10),
    "predict": prediction,
    "latency": latency,
    "tokenize": tokenizing,
}
