"""How much each target counts in the loss, as --class_weights asks."""

import math
from collections.abc import Sequence

import numpy as np

from core.comma_lists import split_list
from core.errors import InputError
from tasks.classification.labels import MULTI_LABEL, REGRESSION, LabelSet, Target, tidy


def target_weights(choice: str, label_set: LabelSet, targets: Sequence[Target]) -> np.ndarray:
    """A weight for each number of each target. With several labels, a weight is that of a yes."""
    if label_set.problem_type == REGRESSION:
        raise InputError("--class_weights needs classes, and this is a regression.")
    values = np.array(targets, np.float32)
    if label_set.problem_type == MULTI_LABEL:
        yes = np.maximum(values.sum(axis=0), 1)
        balanced = np.maximum(len(values) - yes, 1) / yes
        weights = balanced if choice == "balanced" else _listed(choice, label_set)
        return np.where(values > 0, weights, 1).astype(np.float32)
    classes = values.astype(int)
    counts = np.bincount(classes[:, 0], minlength=len(label_set.labels))
    balanced = len(values) / len(counts) / np.maximum(counts, 1)
    weights = balanced if choice == "balanced" else _listed(choice, label_set)
    return np.asarray(weights[classes], np.float32)


def _listed(choice: str, label_set: LabelSet) -> np.ndarray:
    weights = np.ones(len(label_set.labels))
    for entry in split_list(choice):
        label, _, number = entry.rpartition("=")
        try:
            weight = float(number)
        except ValueError:
            weight = math.nan
        if not (label and 0 < weight < math.inf):
            raise InputError(
                f"--class_weights takes balanced, or a list like spam=3, not {entry!r}."
            )
        try:
            weights[label_set.index(tidy(label))] = weight
        except InputError as error:
            raise InputError(f"--class_weights: {error}") from error
    return weights
