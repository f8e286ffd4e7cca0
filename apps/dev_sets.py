"""A file to score trained models on, read by their own task. It also measures size and speed."""

import dataclasses
import math
import time
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from core.errors import silently
from core.files import write_lines
from core.invocation import Flags, Invocation
from core.lazy_import import import_by_name
from data.batches.examples import Example
from data.tokenization.tokenizer import Tokenizer
from inference.backend import Backend, Outputs
from inference.evaluation import Evaluation, Scores
from model_io.metadata import ModelMetadata
from model_io.trained_model import TrainedModel
from reporting.text_tables import markdown
from tasks import embedding, task_commands
from tasks.classification.glue_files import glue_task
from tasks.common.fine_tuning import FineTuningTask
from tasks.common.held_out import read_training_keys
from tasks.common.options import FineTuningOptions

Task = FineTuningTask[Any]


class Measured(NamedTuple):
    scores: Scores
    sequences_per_second: float


def read_task(call: Invocation, tokenizer: Tokenizer, **overrides: object) -> Task:
    """Reads the data as the script will, in silence: its run says what there is to say."""
    task: Task = import_by_name(call.command.task)(call.options(**overrides))
    with silently():
        task.data = task.read(tokenizer, ModelMetadata())
    return task


def scoring_call(model: TrainedModel, file: str, user_flags: Mapping[str, object]) -> Invocation:
    """Returns the script that scores the model on the file. One without a task is an embedder."""
    command = task_commands()[str(model.head.script or embedding.HEAD.script)]
    assert issubclass(command.options_type, FineTuningOptions)
    has_task = model.head.script and model.head.has_weights
    length = model.max_seq_length if has_task else model.sentence_length
    own: Flags = {"max_seq_length": length, "do_eval": True, "output_dir": "-"}
    metadata = model.metadata
    if task_name := user_flags.get("task_name"):  # The original's checkpoints do not store it.
        metadata = dataclasses.replace(metadata, task=glue_task(str(task_name)).name)
    own |= command.options_type.flags_to_score(metadata, file)
    return Invocation(command, user_flags, own)


def read_dev_set(model: TrainedModel, file: str, user_flags: Mapping[str, object]) -> Task:
    """Reads the file as the model's script would."""
    call = scoring_call(model, file, user_flags)
    metadata = model.stored.as_regression().metadata_for(model.head)
    options = call.options().inheriting(metadata.input_settings)
    task: Task = import_by_name(call.command.task)(options)
    task.data = task.read(model.spec.tokenizer, metadata)
    return task


def measure(backend: Backend, task: Task) -> Measured:
    run, dev, seconds = task.backend_runner(backend), task.data.dev, []
    run(dev[0].examples[0].sequences()[:1], 0, "")  # The first call builds the graph.

    def timed(examples: Sequence[Example], batch_tokens: int, name: str) -> Outputs:
        started = time.perf_counter()
        outputs = run(examples, batch_tokens, name)
        seconds.append(time.perf_counter() - started)
        return outputs

    scores = Evaluation(dev).dev_scores(timed, task.metadata_of(backend.model.stored))
    return Measured(scores, sum(len(split.examples) for split in dev) / math.fsum(seconds))


def overlap_note(model: TrainedModel, name: str, task: Task) -> str | None:
    """Says how many of the dev rows the model was trained on, if any."""
    dev, seen = task.data.dev[0], read_training_keys(model.stored.folder)
    if count := sum(not seen.isdisjoint(keys) for keys in dev.keys):
        return f"The {name} was trained on {count:,} of these {len(dev.keys):,} rows."
    if dev.is_held_out and not seen:
        return f"The {name} may have learned from these held-out rows. See --eval_file."
    return None


def compare_models(
    path: str, measured: dict[str, Measured], megabytes: Sequence[float], note: str | None
) -> None:
    """Prints and writes a table of the models' scores, sizes and speeds."""
    [first, *_] = measured.values()
    names = [name for name in first.scores if "loss" not in name]
    rows = [
        [model, *(f"{scores[name]:.4f}" for name in names), f"{size:,.1f}", f"{speed:,.1f}"]
        for (model, (scores, speed)), size in zip(measured.items(), megabytes, strict=True)
    ]
    lines = list(markdown(["Model", *names, "MB", "Sequences/s"], rows))
    if note:
        lines += ["", note]
    write_lines(path, lines)
    print(*lines, sep="\n")
