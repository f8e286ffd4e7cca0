"""Abstaining: how likely a text is in scope, and the confidence below which it gets no label.

A softmax shares all probability among the classes, so a text of none may still get a high one.
How far it is from uniform tells more (Hendrycks et al., 2019), since a familiar text rules out
every other class.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from model_io.metadata import LEAST_PROBABILITY

# Both are fitted as if this share of all texts is out of scope. How many examples of
# those somebody collected says little of how common they are.
_ASSUMED_SHARE = 0.05
_DIGITS = 4


class Answers(NamedTuple):
    """For each labelled row, the likeliest label's confidence and what is known of it."""

    confidences: np.ndarray
    is_right: np.ndarray
    is_out_of_scope: np.ndarray

    def part(self, is_kept: np.ndarray) -> "Answers":
        return Answers(*(column[is_kept] for column in self))


def sharpness(probabilities: np.ndarray) -> np.ndarray:
    """Returns each row's cross-entropy from the uniform distribution."""
    return np.asarray(-np.log(np.maximum(probabilities, LEAST_PROBABILITY), dtype=float).mean(-1))


def in_scope_probability(probabilities: np.ndarray, scaling: Sequence[float]) -> float:
    scale, shift = scaling
    return float(special.expit(scale * sharpness(probabilities) + shift))


def fit_scope_scaling(sharpnesses: np.ndarray, is_out_of_scope: np.ndarray) -> list[float] | None:
    """Fits Platt's scale and shift, unless the rows out of scope are no less sharp than others."""
    from sklearn.linear_model import LogisticRegression

    is_in_scope = ~is_out_of_scope
    if is_in_scope.all() or is_out_of_scope.all():
        return None
    weights = _shares(is_out_of_scope) * len(sharpnesses)
    fitted = LogisticRegression().fit(sharpnesses[:, None], is_in_scope, sample_weight=weights)
    return [fitted.coef_.item(), fitted.intercept_.item()] if fitted.coef_.item() > 0 else None


def best_min_confidence(answers: Answers) -> float:
    """Returns the threshold that gets most texts right. Out of scope, only no label is right."""
    confidences, is_right, is_out = answers
    gains = np.where(is_out, 1, -1) * _shares(is_out)
    matters = is_right | is_out
    levels, level_of_row = np.unique(confidences[matters], return_inverse=True)
    by_level = np.bincount(level_of_row, gains[matters])
    num_refused = int(np.argmax(np.cumsum([0, *by_level])))
    if not num_refused:
        return 0.0
    # Halfway between the highest that is refused and the lowest that is answered.
    refused, answered = [*levels, 1.0][num_refused - 1 : num_refused + 1]
    middle = float(refused + answered) / 2
    rounded = round(middle, _DIGITS)
    return rounded if refused < rounded < answered else middle


def cross_validated_answering(answers: Answers, folds: np.ndarray) -> np.ndarray:
    """Tells which rows are answered, each by the threshold that the other folds choose."""
    thresholds = np.zeros(len(folds))
    for fold in np.unique(folds):
        thresholds[folds == fold] = best_min_confidence(answers.part(folds != fold))
    return np.asarray(answers.confidences >= thresholds)


def _shares(is_out_of_scope: np.ndarray) -> np.ndarray:
    """Returns the share of all texts that each row stands for."""
    kinds = is_out_of_scope.astype(int)
    return np.array([1 - _ASSUMED_SHARE, _ASSUMED_SHARE])[kinds] / np.bincount(kinds)[kinds]
