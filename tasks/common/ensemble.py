"""Averaging several models' outputs."""

from collections.abc import Iterable, Sequence

import numpy as np
from scipy import special

from core.errors import InputError
from runtime.backends.inference import Outputs
from runtime.stored.model_spec import Blueprint
from runtime.stored.stored_model import Source
from tasks.common.task_data import Split


def check_members(sources: Sequence[Source], blueprints: Sequence[Blueprint]) -> None:
    """All members read the same token ids."""
    for source, blueprint in zip(sources[1:], blueprints[1:], strict=True):
        ours, first = blueprint.tokenizer(), blueprints[0].tokenizer()
        if ours.do_lower_case != first.do_lower_case or not ours.vocabulary.same_as(
            first.vocabulary
        ):
            raise InputError(
                f"{source.name} and {sources[0].name} differ in vocabulary or casing. "
                "Models that work together must share both."
            )


def average(
    members: Iterable[dict[Split, Outputs]], softmax_axis: int | None
) -> dict[Split, Outputs]:
    """The mean outputs or, given an axis, the logarithms of the mean probabilities over it."""
    outputs = list(members)

    def mean(arrays: Sequence[np.ndarray]) -> np.ndarray:
        if softmax_axis is None:
            return np.asarray(np.mean(arrays, axis=0))
        logarithms = [special.log_softmax(array, axis=softmax_axis) for array in arrays]
        return np.asarray(np.logaddexp.reduce(logarithms) - np.log(len(arrays)), np.float32)

    return {
        split: [mean(arrays) for arrays in zip(*(member[split] for member in outputs), strict=True)]
        for split in outputs[0]
    }
