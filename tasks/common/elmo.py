"""ELMo's way: the features of a left-to-right and a right-to-left model, side by side."""

from collections.abc import Sequence

from core.errors import InputError, log
from model_io.stored_model import StoredModel
from modeling.layers import scoped
from modeling.task_model import FineTuningModel


def starting_models(
    models: Sequence[StoredModel], can_join: bool
) -> tuple[StoredModel | None, StoredModel | None]:
    """Returns the model to start from, and the right-to-left one that is joined to it."""
    if len(models) > 1:
        return _in_reading_order(models)
    if not models:
        return None, None
    [model] = models
    if _holds_both(model) and can_join:
        return model, model
    if _holds_both(model):
        log.warning("without --feature_layers, the right-to-left model is left behind.")
    return model, None


def load_rtl_encoder(network: FineTuningModel, stored: StoredModel) -> None:
    """Loads the second encoder from a right-to-left model, or from a tagger that holds one."""
    assert network.ablation and network.ablation.features
    scope = f"{network.scope}features/rtl_encoder" if _holds_both(stored) else "bert"
    stored.load(scoped({scope: network.ablation.features.rtl_encoder}))


def _in_reading_order(models: Sequence[StoredModel]) -> tuple[StoredModel, StoredModel]:
    directions = [model.spec.config.direction for model in models]
    if sorted(directions) != ["ltr", "rtl"]:
        raise InputError(
            "to join two models' features, one must be pre-trained with --objective=ltr and the "
            f"other with rtl. The directions of these are {' and '.join(directions)}."
        )
    first, second = models[directions.index("ltr")], models[directions.index("rtl")]
    ours, theirs = first.spec.config.to_dict(), second.spec.config.to_dict()
    if differing := [key for key in ours if key != "direction" and ours[key] != theirs.get(key)]:
        raise InputError(
            f"{first.name} and {second.name} differ in {differing[0]}. To be joined, they must "
            "have one config."
        )
    return first, second


def _holds_both(model: StoredModel) -> bool:
    return bool(model.metadata.head_settings.get("has_rtl_encoder"))
