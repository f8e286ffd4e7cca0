"""A file to score trained models on, read by their own task. It also measures size and speed."""

import dataclasses
import math
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from core.errors import silently
from core.flags import parse
from core.invocation import Invocation
from core.lazy_import import import_by_name
from data.batches.examples import Example
from data.tokenization.tokenizer import Tokenizer
from inference.backend import Backend, Outputs
from inference.evaluation import Evaluation, Scores, scores_of
from model_io.metadata import ModelMetadata
from model_io.trained_model import TrainedModel
from tasks import embedding, task_commands
from tasks.common.options import FineTuningOptions
from tasks.common.task_data import TaskData


class Measured(NamedTuple):
    scores: Scores
    sequences_a_second: float


def read_task(call: Invocation, tokenizer: Tokenizer, **overrides: object) -> TaskData:
    """Reads the data as the script will, in silence: its run says what there is to say."""
    read = import_by_name(call.command.reader)
    with silently():
        return read(call.options(**overrides), tokenizer, ModelMetadata())


def read_dev_set(
    model: TrainedModel, flags: Sequence[str], rows: Callable[[list[Any]], list[Any]] = list
) -> TaskData:
    """The `flags` are the script's. A model without a task is scored as an embedder."""
    command = task_commands()[_script(model)]
    length = model.max_seq_length if _has_task(model) else model.sentence_length
    own = [f"--max_seq_length={length}", "--do_eval", "--output_dir=-"]
    options = parse(command.options_type, [*own, *flags]).inheriting(model.metadata.input_settings)
    assert isinstance(options, FineTuningOptions)
    return import_by_name(command.reader)(
        dataclasses.replace(options, dev_rows=rows), model.spec.tokenizer, model.metadata
    )


def flags_to_score(model: TrainedModel, file: str) -> list[str]:
    options_type = task_commands()[_script(model)].options_type
    assert issubclass(options_type, FineTuningOptions)
    flags = options_type.flags_to_score(model.metadata, file)
    return [f"--{name}={value}" for name, value in flags.items()]


def outputs_of(backend: Backend, examples: Sequence[Example]) -> Outputs:
    if _has_task(backend.model):
        return backend.outputs(examples)
    return list(backend.sentence_vectors(examples)[:, None])


def measure(backend: Backend, task: TaskData) -> Measured:
    model, seconds = backend.model, []
    order: Any = slice(None)
    if _has_task(model):
        from tasks.common.output_layer import output_order

        order = output_order(model.stored, model.head, task)
        thresholds = model.metadata.thresholds
        task.thresholds[:] = [thresholds[index] for index in order] if thresholds else []
    outputs_of(backend, task.dev[0].examples[:1])  # The first call builds the graph.

    def timed(examples: Sequence[Example], *_: object) -> Outputs:
        started = time.perf_counter()
        outputs = outputs_of(backend, examples)
        seconds.append(time.perf_counter() - started)
        return [each[:, order] for each in outputs]

    scores = scores_of(task.dev, Evaluation(task.dev, [], 0).outputs(timed))
    return Measured(scores, sum(len(split.examples) for split in task.dev) / math.fsum(seconds))


def comparison(measured: dict[str, Measured], megabytes: Sequence[float]) -> list[list[str]]:
    """A table's header and rows."""
    [first, *_] = measured.values()
    names = [name for name in first.scores if "loss" not in name and name != "held_out_rows"]
    rows = [
        [model, *(f"{scores[name]:.4f}" for name in names), f"{size:,.1f}", f"{speed:,.1f}"]
        for (model, (scores, speed)), size in zip(measured.items(), megabytes, strict=True)
    ]
    return [["Model", *names, "MB", "Sequences/s"], *rows]


def _has_task(model: TrainedModel) -> bool:
    return bool(model.head.script and model.head.has_weights)


def _script(model: TrainedModel) -> str:
    return str(model.head.script or embedding.HEAD.script)
