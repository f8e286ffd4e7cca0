"""Scores for labels and values, from a classifier's logits [examples, outputs]."""

import math
import warnings
from collections.abc import Callable, Sequence

import numpy as np

from inference.evaluation import Scores
from tasks.classification.labels import MULTI_LABEL, REGRESSION, SINGLE_LABEL
from tasks.common.logits import mean_cross_entropy, probabilities, sigmoid


def _metrics() -> dict[str, Callable[[np.ndarray, np.ndarray], float]]:
    # They take a second to import, and predicting does without them.
    from scipy import stats
    from sklearn import metrics

    return {
        "accuracy": metrics.accuracy_score,
        "f1": metrics.f1_score,
        "mcc": metrics.matthews_corrcoef,
        "mae": metrics.mean_absolute_error,
        "rmse": metrics.root_mean_squared_error,
        "pearson": lambda gold, guess: (
            stats.pearsonr(gold, guess)[0] if gold[1:].size else math.nan
        ),
        "spearman": lambda gold, guess: stats.spearmanr(gold, guess)[0],
    }


def values_of(problem_type: str, logits: np.ndarray) -> np.ndarray:
    """Each label's probability, or a regression's value."""
    if problem_type == SINGLE_LABEL:
        return probabilities(logits)
    return sigmoid(logits) if problem_type == MULTI_LABEL else logits


def label_scores(
    problem_type: str, names: Sequence[str], targets: np.ndarray, logits: np.ndarray
) -> Scores:
    """The named metrics, and the loss, of a regression or of one label an example."""
    if problem_type == REGRESSION:
        guesses = logits[:, 0]
        loss = np.mean((guesses - targets) ** 2)
    else:
        guesses = logits.argmax(axis=1)
        loss = mean_cross_entropy(list(logits), list(targets))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # A model that always says the same scores 0, or nan.
        scores = {name: float(_metrics()[name](targets, guesses)) for name in names}
    return {**scores, "loss": float(loss)}
