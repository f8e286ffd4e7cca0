"""A file to score trained models on, read by their own task. It also measures size and speed."""

import math
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

from core.errors import silently
from core.flags import parse
from core.invocation import Invocation
from core.lazy_import import import_by_name
from data.batches.examples import Example
from data.tokenization.tokenizer import Tokenizer
from inference.backend import Backend, Outputs
from inference.evaluation import Evaluation, Scores
from model_io.metadata import ModelMetadata
from model_io.trained_model import TrainedModel
from tasks import embedding, task_commands
from tasks.common.fine_tuning import FineTuningTask
from tasks.common.options import FineTuningOptions

Task = FineTuningTask[Any]


class Measured(NamedTuple):
    scores: Scores
    sequences_a_second: float


def read_task(call: Invocation, tokenizer: Tokenizer, **overrides: object) -> Task:
    """Reads the data as the script will, in silence: its run says what there is to say."""
    task: Task = import_by_name(call.command.task)(call.options(**overrides))
    with silently():
        task.data = task.read(tokenizer, ModelMetadata())
    return task


def read_dev_set(model: TrainedModel, flags: Sequence[str]) -> Task:
    """Reads a dev set, named by the script's `flags`. A model without a task is an embedder."""
    command = task_commands()[_script(model)]
    length = model.max_seq_length if _has_task(model) else model.sentence_length
    own = [f"--max_seq_length={length}", "--do_eval", "--output_dir=-"]
    options = parse(command.options_type, [*own, *flags]).inheriting(model.metadata.input_settings)
    task: Task = import_by_name(command.task)(options)
    task.data = task.read(model.spec.tokenizer, model.metadata)
    return task


def flags_to_score(model: TrainedModel, file: str) -> list[str]:
    options_type = task_commands()[_script(model)].options_type
    assert issubclass(options_type, FineTuningOptions)
    flags = options_type.flags_to_score(model.metadata, file)
    return [f"--{name}={value}" for name, value in flags.items()]


def measure(backend: Backend, task: Task) -> Measured:
    run, dev, seconds = task.backend_runner(backend), task.data.dev, []
    run(dev[0].examples[:1], 0, "")  # The first call builds the graph.

    def timed(examples: Sequence[Example], batch_tokens: int, name: str) -> Outputs:
        started = time.perf_counter()
        outputs = run(examples, batch_tokens, name)
        seconds.append(time.perf_counter() - started)
        return outputs

    scores = Evaluation(dev).dev_scores(timed, task.metadata_of(backend.model.stored))
    return Measured(scores, sum(len(split.examples) for split in dev) / math.fsum(seconds))


def comparison(measured: dict[str, Measured], megabytes: Sequence[float]) -> list[list[str]]:
    """A table's header and rows."""
    [first, *_] = measured.values()
    names = [name for name in first.scores if "loss" not in name]
    rows = [
        [model, *(f"{scores[name]:.4f}" for name in names), f"{size:,.1f}", f"{speed:,.1f}"]
        for (model, (scores, speed)), size in zip(measured.items(), megabytes, strict=True)
    ]
    return [["Model", *names, "MB", "Sequences/s"], *rows]


def _has_task(model: TrainedModel) -> bool:
    return bool(model.head.script and model.head.has_weights)


def _script(model: TrainedModel) -> str:
    return str(model.head.script or embedding.HEAD.script)
