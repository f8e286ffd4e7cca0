"""Telling whether a command continues the run in its `output_dir`, so that two never mix.

The metadata's `run` holds `start`, the name and fingerprint of the starting weights; `data`, the
fingerprint of the fine-tuning data; and `settings`, which may change along the way. A run
that joins two directions also has `rtl_start`, the second model's fingerprint.
"""

import dataclasses
import os
from collections.abc import Iterator
from typing import Any

from core import filesystem
from core.errors import InputError, listing, log
from core.files import differences
from core.shared_options import TrainingOptions
from model_io.hub import public_name
from model_io.metadata import CONFIG_FILE, VOCAB_FILE, ModelMetadata
from model_io.model_spec import ModelSpec
from model_io.stored_model import StoredModel, open_model, stored_beside
from model_io.task_spec import TaskSpec
from modeling.config import SHAPE_SETTINGS
from training.plan import Plan
from training.run_folder import RunFolder

_TRAINING_FLAGS = ("learning_rate", "train_batch_size", "optimizer", "random_seed")
# Whoever changed one of these wants a second run, not more steps of a finished one.
_RECIPE = (
    *(*_TRAINING_FLAGS, "start", "keep_best", "patience", "freeze_layers"),
    *("class_weights", "scale", "calibrate", "fit_head"),
)
_WAY_OUT = "Choose another --output_dir, or delete this one."


def describe_run(
    source: StoredModel | None, data: str | None, options: TrainingOptions, **settings: Any
) -> dict[str, Any]:
    """Returns the metadata's `run`, for a start model and the training data's fingerprint."""
    start = None
    if source:
        start = {"name": public_name(source.name), "fingerprint": source.weights.fingerprint()}
    for name in (*_TRAINING_FLAGS, "max_seq_length"):
        settings[name] = getattr(options, name)
    return {"start": start, "data": data, "settings": settings}


def started_from(metadata: ModelMetadata, source: StoredModel) -> bool:
    start = (metadata.run or {}).get("start")
    fingerprints = source.weights.fingerprint, source.weights.old_fingerprint
    return start is not None and any(start["fingerprint"] == each() for each in fingerprints)


def resumed_metadata(folder: RunFolder, plan: Plan, head: TaskSpec) -> ModelMetadata:
    """Returns the metadata to train under. It has a `global_step` if this very run is finished."""
    metadata, source = plan.spec.noted_in(plan.metadata), plan.start
    if not folder.holds_model():
        _check_nothing_is_overwritten(folder, plan.spec)
        return metadata
    stored = ModelMetadata.read(folder.path)
    if stored is None or stored.run is None:
        _check_is_run_of_the_original(folder, head)
        return metadata
    assert metadata.run is not None
    if conflicts := list(_conflicts(folder, stored, plan)):
        raise InputError(f"{folder.path} holds another run: {'; '.join(conflicts)}.\n{_WAY_OUT}")

    before, now = stored.run["settings"], metadata.run["settings"]
    changes = {
        name: f"{name} was {before[name]} and is now {value}"
        for name, value in now.items()
        if before.get(name, value) != value
    }
    if source is None and stored.run["start"]:
        changes["start"] = f"it started from {stored.run['start']['name']}, which is not named now"
    is_finished = stored.global_step is not None
    reached = before["num_steps"] if is_finished else max(folder.saved_steps(), default=0)
    if now["num_steps"] < reached:
        raise InputError(
            f"{folder.path} holds a longer run: {reached} steps, where this one has "
            f"{now['num_steps']}.\n{_WAY_OUT}"
        )
    is_done = is_finished and now["num_steps"] == reached
    fixed = [text for name, text in changes.items() if is_done or name in _RECIPE]
    if fixed and (is_done or (is_finished and not plan.has_phases)):
        raise InputError(
            f"{folder.path} holds a finished run: {'; '.join(fixed)}.\n{_WAY_OUT} "
            "To use its model as it is, leave out --do_train."
        )
    if is_done:
        # What is no part of the run, such as the longest answer, follows the latest command.
        free: Any = {key: each for key, each in metadata.input_settings.items() if key not in now}
        return dataclasses.replace(stored, input_settings=stored.input_settings | free)
    if (
        source
        and is_in(folder, source)
        and source.global_step < max(folder.saved_steps(), default=0)
        and not filesystem.isdir(source.name)
    ):
        raise InputError(
            f"{source.name} is not the newest checkpoint of {folder.path}, which would resume. "
            "To go back to it, choose a new --output_dir, or delete the later checkpoints."
        )
    if not folder.saved_steps():
        raise InputError(
            f"{folder.path} has no checkpoint left to continue from. Name it as "
            "--init_checkpoint, with a new --output_dir."
        )
    if changes:
        log.info("Continuing the run in %s: %s.", folder.path, "; ".join(changes.values()))
    run = {**metadata.run, "start": stored.run["start"]}
    if plan.spec.vocabulary is None:  # The folder keeps the one that it has.
        metadata = dataclasses.replace(
            metadata, made_with=stored.made_with, tokenizer_rules=stored.tokenizer_rules
        )
    return dataclasses.replace(metadata, run=run)


def _check_nothing_is_overwritten(folder: RunFolder, spec: ModelSpec) -> None:
    if ModelMetadata.read(folder.path):  # A run that stopped before its first checkpoint.
        return
    settings, vocabulary = stored_beside(folder.path)
    ours = spec.config.to_dict()
    if vocabulary is not None and not (spec.vocabulary and vocabulary.same_as(spec.vocabulary)):
        raise InputError(f"{folder.path} holds another {VOCAB_FILE}. Choose another --output_dir.")
    if settings is not None and ours | settings != ours:
        raise InputError(f"{folder.path} holds another {CONFIG_FILE}. Choose another --output_dir.")


def _check_is_run_of_the_original(folder: RunFolder, head: TaskSpec) -> None:
    steps = folder.saved_steps()
    newest = open_model(folder.prefix(steps[-1])) if steps else None
    if newest is None or not any(name.endswith("/adam_m") for name in newest.weights.shapes):
        raise InputError(
            f"{folder.path} holds a model that training would overwrite. To start from it, name "
            "it as --init_checkpoint, with a new --output_dir."
        )
    if not newest.has_head(head):
        raise InputError(f"{folder.path} holds a run for another kind of task.\n{_WAY_OUT}")
    log.warning(
        "%s holds a run of the original, which does not record its task or data. Continuing it.",
        folder.path,
    )


def _conflicts(folder: RunFolder, stored: ModelMetadata, plan: Plan) -> Iterator[str]:
    """Yields each way in which the stored run is another one than the planned."""
    metadata, spec, source = plan.metadata, plan.spec, plan.start
    assert stored.run is not None and metadata.run is not None
    if (stored.head, stored.task) != (metadata.head, metadata.task):
        yield f"its task is {stored.task}, not {metadata.task}"
        return
    if stored.labels != metadata.labels:
        old, new = (listing(labels or ()) for labels in (stored.labels, metadata.labels))
        yield f"its labels are ({old}), not ({new})"
    old, new = (run["settings"].get("recipe", "paper") for run in (stored.run, metadata.run))
    if old != new:
        yield f"it was begun with --recipe={old}"
    changed = differences(stored.run, metadata.run, plan.as_in_0_1)
    if "rtl_start" in changed:
        yield "it has another right-to-left model"
    if "data" in changed:
        yield "it learned from other training data"
    elif stored.head_settings != metadata.head_settings:
        yield f"its head has {stored.head_settings}, not {metadata.head_settings}"
    if stored.sentence != metadata.sentence:
        yield "its pooling, prompts or length are other ones"
    if source and not started_from(stored, source) and not is_in(folder, source):
        start = stored.run["start"]["name"] if stored.run["start"] else "random weights"
        is_namesake = public_name(start) == public_name(source.name)
        now = "which had other weights" if is_namesake else f"not {source.name}"
        yield f"it started from {start}, {now}"
    settings, vocabulary = stored_beside(folder.path)
    for name in SHAPE_SETTINGS:
        if settings and settings.get(name) != getattr(spec.config, name):
            yield f"its {name} is {settings.get(name)}, not {getattr(spec.config, name)}"
    vocabulary = vocabulary and vocabulary.with_rules(stored.tokenizer_rules)
    if vocabulary and spec.vocabulary and not vocabulary.same_as(spec.vocabulary):
        yield "its vocabulary is another"
    if {stored.do_lower_case, metadata.do_lower_case} == {True, False}:
        yield f"its do_lower_case is {stored.do_lower_case}"


def is_in(folder: RunFolder, source: StoredModel) -> bool:
    """Tells whether the source is the folder's own model, or one of its checkpoints."""
    return os.path.realpath(source.folder) == os.path.realpath(folder.path)
