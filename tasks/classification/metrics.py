"""From a classifier's logits [rows, outputs] to its answers, and from those to its scores."""

import math
import warnings
from collections.abc import Mapping, Sequence

import numpy as np
from scipy import special

from inference.backend import Outputs
from inference.error_analysis import ClassCounts
from inference.evaluation import Scores
from tasks.classification.abstention import in_scope_probability
from tasks.classification.labels import MULTI_LABEL, REGRESSION, SINGLE_LABEL, LabelSet
from tasks.common.logits import probabilities, sigmoid


def pool_windows(outputs: Outputs, counts: Sequence[int]) -> np.ndarray:
    """Returns the mean logits of each text, which has so many windows in a row."""
    if len(outputs) == len(counts):
        return np.concatenate(outputs)
    sums = np.add.reduceat(np.concatenate(outputs), np.cumsum(counts) - counts)
    return np.asarray(sums / np.array(counts, np.float32)[:, None])


def values_of(problem_type: str, logits: np.ndarray) -> np.ndarray:
    """Returns each label's probability, or a regression's value."""
    if problem_type == SINGLE_LABEL:
        return probabilities(logits)
    return sigmoid(logits) if problem_type == MULTI_LABEL else logits


def predicted_labels(label_set: LabelSet, values: np.ndarray) -> list[int]:
    """Returns the indices of the labels that one row's probabilities stand for."""
    if label_set.is_multi_label:
        return np.flatnonzero(label_set.applying(values)).tolist()
    return [int(values.argmax())] if label_set.labels and not abstains(label_set, values) else []


def confidence(label_set: LabelSet, values: np.ndarray) -> float | None:
    """Returns the probability that one row's predicted labels are exactly right."""
    if label_set.is_multi_label:
        return float(np.where(label_set.applying(values), values, 1 - values).prod(dtype=float))
    if label_set.scope_scaling:
        return float(values.max()) * in_scope_probability(values, label_set.scope_scaling)
    return float(values.max()) if label_set.labels else None


def abstains(label_set: LabelSet, values: np.ndarray) -> bool:
    """Tells whether one row's confidence is too low for a label."""
    threshold = label_set.min_confidence
    return bool(threshold and (confidence(label_set, values) or 0) < threshold)


def losses(problem_type: str, logits: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Returns each row's squared error or cross-entropy."""
    if problem_type == REGRESSION:
        return np.square(logits - targets)[:, 0]
    if problem_type == SINGLE_LABEL:
        log_probabilities = special.log_softmax(logits, axis=1)
        return -np.take_along_axis(log_probabilities, targets.astype(int), axis=1)[:, 0]
    # As logaddexp(0, logits), which takes several times as long.
    softplus = np.maximum(logits, 0) + np.log1p(np.exp(-np.abs(logits)))
    return (softplus - logits * targets).mean(axis=1)


def class_scores(label_set: LabelSet, classes: Mapping[str, ClassCounts]) -> Scores:
    """Computes F1 and Matthews correlation as scikit-learn does, from the classes that occur.

    `f1` is the second label's.
    """
    counted = list(classes.values())
    # With one label a row, macro F1 passes over the labels that never occur.
    num_labels = len(label_set.labels if label_set.is_multi_label else counted)
    total = ClassCounts.total(counted)
    support, predicted, _ = np.array(counted, float).reshape(-1, 3).T
    covariance = total.true_positives * total.support - support @ predicted
    variances = (total.support**2 - support @ support) * (total.support**2 - predicted @ predicted)
    return {
        "macro_f1": math.fsum(each.f1 for each in counted) / num_labels,
        "micro_f1": total.f1,
        "f1": classes.get(label_set.labels[-1], ClassCounts()).f1,
        "mcc": float(covariance / math.sqrt(variances)) if variances > 0 else 0.0,
    }


def regression_scores(truths: np.ndarray, predictions: np.ndarray) -> Scores:
    from scipy import stats  # It takes a second to import, and predicting does without it.

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # A model that always says the same scores nan.
        return {
            "spearman": float(stats.spearmanr(truths, predictions)[0]),
            "pearson": float(np.corrcoef(truths, predictions)[0, 1]),
            "rmse": math.sqrt(np.mean(np.square(predictions - truths))),
            "mae": float(np.mean(np.abs(predictions - truths))),
        }
