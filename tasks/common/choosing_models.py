"""Choosing the models that a training script starts from or runs."""

from core.errors import InputError, log
from core.files import split_commas
from core.shared_options import TrainingOptions
from model_io.model_spec import Overrides
from model_io.stored_model import StoredModel, checkpoint_in, open_model
from model_io.task_spec import TaskSpec
from tasks import heads
from training.resume import is_in, started_from
from training.run_folder import RunFolder


def choose_models(options: TrainingOptions, head: TaskSpec, most: int | None) -> list[StoredModel]:
    """Several for an ensemble, and none to train from scratch."""
    names = split_commas(options.init_checkpoint) if options.init_checkpoint else []
    if most and len(names) > most:
        raise InputError(
            "--init_checkpoint names several models. An ensemble is for fine-tuned models, "
            "without --do_train."
        )
    models = [open_model(name, heads(), Overrides.of(options)).as_regression() for name in names]
    if options.do_train:
        if exports := [model.name for model in models if model.is_export]:
            raise InputError(f"{exports[0]} is an ONNX export, and cannot learn. Name its model.")
        return models
    models = _with_own_model(models, options, head)
    if not models:
        raise InputError(
            f"there is no model to run, since {options.output_dir} holds none. "
            "Pass --init_checkpoint or --do_train."
        )
    for model in models:
        model.check_runnable()
        if not model.has_head(head):
            raise InputError(
                f"{model.name} has no trained {str(head.name).replace('_', ' ')} head, so its "
                "outputs would be random. Train it with --do_train, or name a model that has one."
            )
    return models


def _with_own_model(
    named: list[StoredModel], options: TrainingOptions, head: TaskSpec
) -> list[StoredModel]:
    """The original's README evaluates a run by naming its starting weights again."""
    folder = RunFolder(options.output_dir)
    is_ensemble = len(named) > 1 and any(model.has_head(head) for model in named)
    if is_ensemble or not checkpoint_in(folder.path) or (named and is_in(folder, named[0])):
        return named
    own = open_model(folder.path, overrides=Overrides.of(options))
    if named and named[0].has_head(head) and not started_from(own.metadata, named[0]):
        log.info("Using %s, not the model in --output_dir.", named[0].name)
        return named
    log.info("Using the model in --output_dir=%s, at step %d.", folder.path, own.global_step)
    return [own]
