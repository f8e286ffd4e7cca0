"""Choosing the weights that a command starts from, and putting them into a model."""

import contextlib
import random
from collections.abc import Iterator

from core.errors import InputError, listing, log
from core.files import gfile, split_commas
from core.shared_options import TrainingOptions
from modeling.blocks import scoped
from modeling.task_models import FineTuningModel, Pretrainer, TaskModel
from runtime.devices import Devices
from runtime.stored.stored_model import Source, checkpoint_in, open_source
from tasks.common.task_data import Task
from training.continuation import is_in, started_from
from training.run_folder import RunFolder


def choose_sources(options: TrainingOptions, head: str) -> list[Source]:
    """The models that the command runs: several for an ensemble, none to train from scratch."""
    names = split_commas(options.init_checkpoint) if options.init_checkpoint else []
    most = 2 if options.can_join_directions else 1
    if len(names) > most and (options.do_train or head == "pretraining"):
        raise InputError(
            "--init_checkpoint names several models. An ensemble is for fine-tuned models, "
            "without --do_train."
        )
    named = [open_source(name) for name in names]
    if options.do_train:
        return named
    sources = _with_own_model(named, RunFolder(options.output_dir), head)
    if not sources:
        raise InputError(
            f"there is no model to run, since {options.output_dir} holds none. "
            "Pass --init_checkpoint or --do_train."
        )
    for source in sources:
        if not source.has_head(head):
            raise InputError(
                f"{source.name} has no trained {head.replace('_', ' ')} head, so its outputs "
                "would be random. Train it with --do_train, or name a model that has one."
            )
    return sources


def _with_own_model(named: list[Source], folder: RunFolder, head: str) -> list[Source]:
    """The original's README evaluates a run by naming its starting weights again."""
    is_ensemble = len(named) > 1 and any(source.has_head(head) for source in named)
    if is_ensemble or not (gfile.isdir(folder.path) and checkpoint_in(folder.path)):
        return named
    if named and is_in(folder, named[0]):
        return named
    own = open_source(folder.path)
    if named and named[0].has_head(head) and not started_from(own.card, named[0]):
        log.info("Using %s, not the model in --output_dir.", named[0].name)
        return named
    log.info("Using the model in --output_dir=%s, at step %d.", folder.path, own.global_step)
    return [own]


@contextlib.contextmanager
def creating_weights(devices: Devices, seed: int) -> Iterator[None]:
    """Within it, new weights lie on the devices and depend on the seed alone."""
    state = random.getstate()
    random.seed(seed)  # Keras draws each initializer's seed from here.
    try:
        with devices.strategy.scope():
            yield
    finally:
        random.setstate(state)


def load_encoder(model: TaskModel, source: Source, will_train: bool) -> None:
    weights = scoped({"bert": model.encoder})
    pooler = scoped({"bert/pooler": model.encoder.pooler})
    # Hugging Face's taggers and masked-LM models are saved without a pooler.
    if not pooler.keys() & source.weights.shapes.keys() and (will_train or not model.uses_pooler):
        if model.uses_pooler:
            log.info("%s has no pooler, so a new one is trained.", source.name)
        weights = {name: weight for name, weight in weights.items() if name not in pooler}
    source.load(weights)


def load_pretrainer(model: Pretrainer, source: Source, will_train: bool) -> None:
    """A fine-tuned model has lost its pre-training heads, so training starts new ones."""
    load_encoder(model, source, will_train)
    heads = model.head_weights()
    for scope, name in (
        ("cls/predictions/", "masked-LM"),
        ("cls/seq_relationship/", "next-sentence"),
    ):
        weights = {key: weight for key, weight in heads.items() if key.startswith(scope)}
        if weights.keys() & source.weights.shapes.keys():
            source.load(weights)
        elif weights and will_train:
            log.info("%s has no %s head, so a new one is trained.", source.name, name)
        elif weights:
            raise InputError(f"{source.name} has no {name} head to score. Pass --objective=mlm.")


def load_head(
    model: FineTuningModel, source: Source, head: str, task: Task, will_train: bool
) -> None:
    """Takes the source's output layer if it fits the task's labels. Training can do without."""
    if not source.has_head(head):
        return
    try:
        order = output_order(source, task)
    except InputError as error:
        if not will_train:
            raise
        log.info("%s A new output layer is trained.", error)
        return
    if source.card.head_settings != task.head_settings:
        log.info(
            "The outputs of %s mean something else. A new output layer is trained.", source.name
        )
        return
    outputs = {model.scope + name: weight for name, weight in model.head.named_weights().items()}
    source.load({name: each for name, each in model.head_weights().items() if name not in outputs})
    for name, weight in outputs.items():
        if source.weights.shapes.get(name, ())[1:] != tuple(weight.shape[1:]):
            raise InputError(f"{source.name} lacks {name}, or holds it in another shape.")
        weight.assign(source.weights.read(name)[order])


def output_order(source: Source, task: Task) -> list[int]:
    """For each of the task's outputs, the stored output that means the same."""
    [size] = source.weights.shapes[f"{task.model_type.scope}output_bias"]
    stored, wanted = source.card.labels, task.labels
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
    raise InputError(f"{source.name} has {theirs}, but {task.name} needs {ours}.")


def _are_places(labels: tuple[str, ...]) -> bool:
    return labels == tuple(map(str, range(len(labels))))
