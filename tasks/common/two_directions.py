"""ELMo's way: the features of a left-to-right and a right-to-left model, side by side."""

from collections.abc import Sequence

from core.errors import InputError
from modeling.blocks import scoped
from modeling.token_models import TokenModel
from runtime.stored.model_spec import Blueprint
from runtime.stored.stored_model import Source


def in_reading_order(
    sources: Sequence[Source], blueprints: Sequence[Blueprint]
) -> tuple[Source, Blueprint, Source]:
    """The left-to-right model with its blueprint, and the right-to-left one."""
    directions = [blueprint.config.direction for blueprint in blueprints]
    if sorted(directions) != ["ltr", "rtl"]:
        raise InputError(
            "to join two models' features, one must be pre-trained with --objective=ltr and the "
            f"other with rtl. The directions of these are {' and '.join(directions)}."
        )
    first, second = directions.index("ltr"), directions.index("rtl")
    ours, theirs = (blueprints[index].config.to_dict() for index in (first, second))
    if differing := [key for key in ours if key != "direction" and ours[key] != theirs.get(key)]:
        raise InputError(
            f"{sources[0].name} and {sources[1].name} differ in {differing[0]}. To be joined, "
            "they must have one config."
        )
    return sources[first], blueprints[first], sources[second]


def holds_both(source: Source | None) -> bool:
    """Whether the source is a tagger that has joined two directions already."""
    return bool(source and source.card.head_settings.get("has_rtl_encoder"))


def load_rtl_encoder(model: TokenModel, source: Source) -> None:
    """From a right-to-left model, or from a tagger that holds one."""
    assert model.features is not None
    scope = f"{model.scope}features/rtl_encoder" if holds_both(source) else "bert"
    source.load(scoped({scope: model.features.rtl_encoder}))
