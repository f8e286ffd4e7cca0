"""How much each target counts in the loss, as --class_weights asks."""

import math
from collections.abc import Sequence

import numpy as np

from core.comma_lists import split_list
from core.errors import InputError
from data.batches.sparse import SparseVector
from tasks.classification.labels import MULTI_LABEL, REGRESSION, LabelSet, Target, classes_of, tidy


def label_counts(label_set: LabelSet, targets: Sequence[Target]) -> np.ndarray:
    classes = [index for target in targets for index in classes_of(target)]
    return np.bincount(np.array(classes, int), minlength=len(label_set.labels))


def log_odds(counts: np.ndarray, num_rows: int) -> np.ndarray:
    """Returns each label's log-odds, which are finite even if it never or always applies."""
    return np.asarray(np.log((counts + 0.5) / (num_rows - counts + 0.5)))


def label_weights(choice: str, label_set: LabelSet, targets: Sequence[Target]) -> np.ndarray:
    """Returns a weight for each label. With several labels a row, it is that of a yes."""
    if label_set.problem_type == REGRESSION:
        raise InputError("--class_weights needs classes, and this is a regression.")
    if choice != "balanced":
        return _listed(choice, label_set)
    counts = np.maximum(label_counts(label_set, targets), 1)
    if label_set.problem_type == MULTI_LABEL:
        return np.asarray(np.maximum(len(targets) - counts, 1) / counts)
    return np.asarray(len(targets) / len(counts) / counts)


def target_weights(target: Target, by_label: np.ndarray | None, share: float) -> Sequence[float]:
    """Returns a weight for each number of a target, whose example is this `share` of its row."""
    if by_label is None:
        return SparseVector(len(target), rest=share)
    classes = classes_of(target)
    weights = tuple((by_label[classes] * share).tolist())
    if isinstance(target, SparseVector):
        return SparseVector(len(target), tuple(classes), weights, rest=share)
    return weights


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
