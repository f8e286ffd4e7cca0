"""An output layer from logistic regression on the frozen encoder's vectors."""

import warnings
from typing import NamedTuple

import numpy as np

from data.batches.order import shuffled
from tasks.classification.class_weights import log_odds
from tasks.classification.labels import APPLIES
from tasks.common.calibration import fit_temperature

# For vectors of length 1. Scores vary by under a point from a third of it to three times it.
_INVERSE_PENALTY = 30.0
_FOLDS = 5
_MIN_ROWS = 3
_NEVER_SEEN = -20.0


class FittedHead(NamedTuple):
    kernel: np.ndarray
    bias: np.ndarray
    # For each row, from a fit that had not seen it.
    held_out_logits: np.ndarray | None = None


def fit_head(vectors: np.ndarray, classes: np.ndarray, num_classes: int) -> FittedHead:
    from sklearn.linear_model import LogisticRegression

    kernel, bias = np.zeros((num_classes, vectors.shape[1])), np.full(num_classes, _NEVER_SEEN)
    seen = np.unique(classes)
    bias[seen] = 0
    centre = vectors.mean(axis=0)
    length = np.sqrt(np.square(vectors - centre).sum(axis=1).mean()) or 1.0
    if len(seen) > 1:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Of many classes, or of not having converged.
            fitted = LogisticRegression(C=_INVERSE_PENALTY).fit(
                (vectors - centre) / length, classes
            )
        # Of two classes, only the second has weights.
        rows = seen[-len(fitted.coef_) :]
        kernel[rows] = fitted.coef_ / length
        bias[rows] = fitted.intercept_ - kernel[rows] @ centre
    return FittedHead(kernel, bias)


def fit_head_by_label(vectors: np.ndarray, shares: np.ndarray) -> FittedHead:
    """For several labels a row, from their shares [row, label]. A rare one gets only its odds."""
    applies = shares >= APPLIES
    counts = applies.sum(axis=0)
    kernel, bias = np.zeros((len(counts), vectors.shape[1])), log_odds(counts, len(applies))
    for label in np.flatnonzero(np.minimum(counts, len(applies) - counts) >= _MIN_ROWS):
        head = fit_head(vectors, applies[:, label].astype(int), 2)
        kernel[label], bias[label] = head.kernel[1], head.bias[1]
    return FittedHead(kernel, bias)


def fit_and_cross_validate(
    vectors: np.ndarray, classes: np.ndarray, groups: np.ndarray, num_classes: int
) -> FittedHead:
    """Calibrated by the logits of rows that were left out in turn. A group's rows go together."""
    _, firsts, group_of_row = np.unique(groups, return_index=True, return_inverse=True)
    order = shuffled(len(firsts), 0)
    by_class = order[np.argsort(classes[firsts][order], kind="stable")]
    folds = (np.argsort(by_class) % _FOLDS)[group_of_row]
    logits = np.zeros((len(classes), num_classes))
    for is_out in (folds == fold for fold in np.unique(folds) if len(firsts) > 1):
        head = fit_head(vectors[~is_out], classes[~is_out], num_classes)
        logits[is_out] = vectors[is_out] @ head.kernel.T + head.bias
    # A class's only row says nothing of the scale.
    had_company = np.bincount(classes[firsts], minlength=num_classes)[classes] > 1
    scale = (
        fit_temperature(logits[had_company], classes[had_company]).scale if had_company.any() else 1
    )
    kernel, bias, _ = fit_head(vectors, classes, num_classes)
    return FittedHead(kernel * scale, bias * scale, logits * scale)
