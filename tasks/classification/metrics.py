"""Scores for labels and values, from a classifier's logits [examples, outputs]."""

import functools
import math
import warnings
from collections.abc import Callable, Sequence

import numpy as np
from scipy import special, stats
from sklearn import metrics

from runtime.evaluation import Scores
from tasks.classification.labels import MULTI_LABEL, REGRESSION, SINGLE_LABEL
from tasks.common.logits import mean_cross_entropy, probabilities
from tasks.common.tally import Tally

_METRICS: dict[str, Callable[[np.ndarray, np.ndarray], float]] = {
    "accuracy": metrics.accuracy_score,
    "f1": metrics.f1_score,
    "macro_f1": functools.partial(metrics.f1_score, average="macro"),
    "micro_f1": functools.partial(metrics.f1_score, average="micro"),
    "mcc": metrics.matthews_corrcoef,
    "mae": metrics.mean_absolute_error,
    "rmse": metrics.root_mean_squared_error,
    "pearson": lambda gold, guess: stats.pearsonr(gold, guess)[0] if len(gold) > 1 else math.nan,
    "spearman": lambda gold, guess: stats.spearmanr(gold, guess)[0],
}


def guesses_of(problem_type: str, logits: np.ndarray) -> np.ndarray:
    if problem_type == SINGLE_LABEL:
        return np.asarray(logits.argmax(axis=1))
    return logits > 0 if problem_type == MULTI_LABEL else logits[:, 0]


def values_of(problem_type: str, logits: np.ndarray) -> np.ndarray:
    """Each label's probability, or a regression's value."""
    if problem_type == SINGLE_LABEL:
        return probabilities(logits)
    return special.expit(logits) if problem_type == MULTI_LABEL else logits


def label_scores(
    problem_type: str, names: Sequence[str], targets: np.ndarray, logits: np.ndarray
) -> Scores:
    """The named metrics, and the loss."""
    if problem_type == REGRESSION:
        loss = np.mean((logits[:, 0] - targets) ** 2)
    elif problem_type == MULTI_LABEL:
        loss = np.mean(np.logaddexp(0, logits) - logits * targets)
    else:
        loss = mean_cross_entropy(list(logits), list(targets))
    guesses = guesses_of(problem_type, logits)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # A model that always says the same scores 0, or nan.
        scores = {name: float(_METRICS[name](targets, guesses)) for name in names}
    return {**scores, "loss": float(loss)}


def tally_by_label(
    labels: Sequence[str], targets: np.ndarray, guesses: np.ndarray
) -> dict[str, Tally]:
    if targets.ndim == 1:
        targets, guesses = (each[:, None] == np.arange(len(labels)) for each in (targets, guesses))
    sums = (each.sum(axis=0).astype(int).tolist() for each in (targets, guesses, targets * guesses))
    return dict(zip(labels, map(Tally, *sums), strict=True))
