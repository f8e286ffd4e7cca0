"""The models that a script starts from or runs: choosing them, and fitting their outputs to it."""

from collections.abc import Mapping

from core.errors import InputError, listing, log
from core.files import split_commas
from core.shared_options import TrainingOptions
from model_io.model_spec import Overrides
from model_io.stored_model import StoredModel, checkpoint_in, open_model
from model_io.task_spec import TaskSpec
from modeling.task_model import FineTuningModel
from tasks import heads
from tasks.common.task_data import TaskData
from training.resume import is_in, started_from
from training.run_folder import RunFolder


def choose_models(
    options: TrainingOptions, head: TaskSpec, max_models: int | None
) -> list[StoredModel]:
    """Opens the models: several for an ensemble, and none to train from scratch."""
    names = split_commas(options.init_checkpoint) if options.init_checkpoint else []
    if max_models and len(names) > max_models:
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
    """Prefers --output_dir's model to its start, which the original's README names to score it."""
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


def load_output_layer(
    network: FineTuningModel, stored: StoredModel, outputs: Mapping[int, int]
) -> None:
    """Loads all that is above the encoder. `outputs` has the stored output for each one to load."""
    layer = {network.scope + name: weight for name, weight in network.head.named_weights().items()}
    stored.load({name: each for name, each in network.head_weights().items() if name not in layer})
    for name, weight in layer.items():
        if stored.weights.shapes.get(name, ())[1:] != tuple(weight.shape[1:]):
            raise InputError(f"{stored.name} lacks {name}, or holds it in another shape.")
        rows = weight.numpy()
        rows[list(outputs)] = stored.weights.read(name)[list(outputs.values())]
        weight.assign(rows)


def reuse_output_layer(
    network: FineTuningModel, stored: StoredModel, head: TaskSpec, task: TaskData
) -> list[int]:
    """Loads the rows of the stored output layer that fit the task, and returns their places."""
    if not stored.has_head(head):
        return []
    outputs = shared_outputs(stored, head, task)
    if not outputs:
        log.info("%s has other outputs. A new output layer is trained.", stored.name)
        return []
    load_output_layer(network, stored, outputs)
    if new := [label for index, label in enumerate(task.labels or ()) if index not in outputs]:
        log.info("%s knows %d of the labels. New: %s.", stored.name, len(outputs), listing(new))
    return list(outputs)


def shared_outputs(model: StoredModel, head: TaskSpec, task: TaskData) -> dict[int, int]:
    """Returns, for those of the task's outputs that the model has too, its own output."""
    if not model.has_head(head) or model.metadata.head_settings != task.head_settings:
        return {}
    try:
        return dict(enumerate(output_order(model, head, task)))
    except InputError:
        places = {label.casefold(): n for n, label in enumerate(model.metadata.labels or ())}
        labels = enumerate(map(str.casefold, task.labels or ()))
        shared = {index: places[label] for index, label in labels if label in places}
        return shared if len(shared) > 1 else {}  # A logit means something only beside another.


def output_order(model: StoredModel, head: TaskSpec, task: TaskData) -> list[int]:
    """Returns, for each of the task's outputs, the stored output that means the same."""
    size = model.num_outputs(head)
    if model.metadata.head_settings.get("several_values"):
        raise InputError(
            f"{model.name} predicts {size} values, which only `bertkit predict` reads."
        )
    stored, wanted = model.metadata.labels, task.labels
    if size == task.num_outputs:
        for spelling in (str, str.casefold):
            places = {spelling(label): index for index, label in enumerate(stored or ())}
            if wanted and len(places) == size and places.keys() == set(map(spelling, wanted)):
                return [places[spelling(label)] for label in wanted]
        # Numbers say nothing but their place, and the original stores no labels at all.
        if not stored or not wanted or _are_places(stored) or _are_places(wanted):
            return list(range(size))
    theirs = f"the labels ({listing(stored)})" if stored else f"{size} outputs"
    ours = f"({listing(wanted)})" if wanted else str(task.num_outputs)
    raise InputError(f"{model.name} has {theirs}, but {task.name} needs {ours}.")


def _are_places(labels: tuple[str, ...]) -> bool:
    return labels == tuple(map(str, range(len(labels))))
