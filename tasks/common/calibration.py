"""Rescaling logits, so that a probability says how often the model is right."""

from typing import NamedTuple

import numpy as np
from scipy import special

# So many logits say all that there is to say of a scale.
MAX_LOGITS = 1 << 24
_SCALES = (0.2, 5.0)
# A label needs so many rows with it, and without, for a scale and a threshold of its own.
_MIN_ROWS = 5
_MIN_THRESHOLD = 0.05
NUM_FOLDS = 5


class Rescaling(NamedTuple):
    """Each logit is to be multiplied by `scale`, and then have `shift` added."""

    scale: np.ndarray | float
    shift: np.ndarray | float = 0.0
    thresholds: tuple[float, ...] | None = None


def fit_temperature(logits: np.ndarray, classes: np.ndarray) -> Rescaling:
    """Fits one scale for all logits, for one class a row. The likeliest stays the likeliest."""
    from scipy import optimize

    rows, logits = np.arange(len(classes)), logits.astype(float)
    # As if one more row had been wrong, or a few rows that are all right would ask for certainty.
    doubt, rivals = 1 / (len(classes) + 2), np.sort(logits, axis=1)[:, -2]
    wanted = (1 - doubt) * logits[rows, classes] + doubt * rivals

    def loss(scale: float) -> float:
        return float(np.mean(special.logsumexp(scale * logits, axis=1) - scale * wanted))

    return Rescaling(float(optimize.minimize_scalar(loss, bounds=_SCALES).x))


def fit_each_label(logits: np.ndarray, applies: np.ndarray, min_rows: int = _MIN_ROWS) -> Rescaling:
    """Fits Platt's scaling for several labels a row, and the thresholds that are best for F1.

    For calibrated probabilities that threshold is half the best F1 (Lipton et al., 2014), which
    varies far less from sample to sample than the place of the best F1 does.
    """
    from sklearn.linear_model import LogisticRegression

    scale, shift, thresholds = np.full((3, logits.shape[1]), [[1.0], [0.0], [0.5]])
    counts = applies.sum(axis=0)
    for label in labels_with(min_rows, applies):
        column, truth = logits[:, label], applies[:, label]
        fitted = LogisticRegression().fit(column[:, None], truth)
        if fitted.coef_.item() > 0:
            scale[label], shift[label] = fitted.coef_.item(), fitted.intercept_.item()
        found = np.cumsum(truth[np.argsort(-column, kind="stable")])
        best_f1 = np.max(2 * found / (counts[label] + np.arange(len(truth)) + 1))
        thresholds[label] = max(best_f1 / 2, _MIN_THRESHOLD)
    return Rescaling(scale, shift, tuple(thresholds.round(4).tolist()))


def cross_validated_labels(
    logits: np.ndarray, applies: np.ndarray, folds: np.ndarray
) -> np.ndarray:
    """Decides which labels apply to each row, by scales and thresholds fitted on other folds."""
    decisions = logits > 0
    fitted = labels_with(_MIN_ROWS, applies)
    logits, applies = logits[:, fitted], applies[:, fitted]
    for fold in np.unique(folds):
        is_out = folds == fold
        # These labels' logits are calibrated on all the rows, so each must be fitted anew.
        scale, shift, thresholds = fit_each_label(logits[~is_out], applies[~is_out], min_rows=1)
        probabilities = special.expit(logits[is_out] * scale + shift)
        decisions[np.ix_(is_out, fitted)] = probabilities > np.array(thresholds)
    return decisions


def labels_with(min_rows: int, applies: np.ndarray) -> np.ndarray:
    """Returns the labels that apply to at least so many rows, and do not apply to so many."""
    counts = applies.sum(axis=0)
    return np.flatnonzero(np.minimum(counts, len(applies) - counts) >= min_rows)
