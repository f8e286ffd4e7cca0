"""Putting a stored output layer into a network, with its outputs in the task's order."""

from core.errors import InputError, listing, log
from model_io.stored_model import StoredModel
from model_io.task_spec import TaskSpec
from modeling.task_model import FineTuningModel
from tasks.common.task_data import TaskData


def load_output_layer(network: FineTuningModel, stored: StoredModel, order: list[int]) -> None:
    """Loads all that is above the encoder. `order` comes from `output_order`."""
    layer = {network.scope + name: weight for name, weight in network.head.named_weights().items()}
    stored.load({name: each for name, each in network.head_weights().items() if name not in layer})
    for name, weight in layer.items():
        if stored.weights.shapes.get(name, ())[1:] != tuple(weight.shape[1:]):
            raise InputError(f"{stored.name} lacks {name}, or holds it in another shape.")
        weight.assign(stored.weights.read(name)[order])


def reuse_output_layer(
    network: FineTuningModel, stored: StoredModel, head: TaskSpec, task: TaskData
) -> None:
    """Training starts from the stored output layer if it fits the task, and else from a new one."""
    if not stored.has_head(head):
        return
    try:
        order = output_order(stored, head, task)
    except InputError as error:
        log.info("%s A new output layer is trained.", error)
        return
    if stored.metadata.head_settings == task.head_settings:
        load_output_layer(network, stored, order)
    else:
        log.info(
            "The outputs of %s mean something else. A new output layer is trained.", stored.name
        )


def output_order(model: StoredModel, head: TaskSpec, task: TaskData) -> list[int]:
    """For each of the task's outputs, the stored output that means the same."""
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
