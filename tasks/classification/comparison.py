"""A classifier's guesses beside the right labels, without keeping its logits."""

import collections
from collections.abc import Sequence

import numpy as np
from scipy import special

from inference.evaluation import Scores
from tasks.classification.labels import APPLIES, MULTI_LABEL, LabelSet, Target
from tasks.common.class_counts import Tally


class ClassificationMetrics:
    """Takes the rows in blocks, and keeps counts and each row's guess."""

    def __init__(self, label_set: LabelSet) -> None:
        self._label_set = label_set
        self._gold, self._guessed, self._right = np.zeros((3, len(label_set.labels)), int)
        self._num_rows = self._num_exact = 0
        self._loss = 0.0
        # With one label a row: the count of each pair of a true and a guessed label.
        self.confusion: collections.Counter[tuple[int, int]] = collections.Counter()
        # For each row: the labels guessed, and the probability that just these are right.
        self.guesses: list[list[int]] = []
        self.confidences: list[float] = []

    def add(self, targets: Sequence[Target], logits: np.ndarray) -> None:
        self._num_rows += len(targets)
        if self._label_set.problem_type == MULTI_LABEL:
            self._add_sets(np.stack([np.asarray(target) for target in targets]), logits)
        else:
            self._add_classes(np.array([target[0] for target in targets], int), logits)

    def _add_classes(self, classes: np.ndarray, logits: np.ndarray) -> None:
        guesses = logits.argmax(axis=1)
        np.add.at(self._gold, classes, 1)
        np.add.at(self._guessed, guesses, 1)
        np.add.at(self._right, classes[classes == guesses], 1)
        self._num_exact += int(np.sum(classes == guesses))
        logarithms = special.log_softmax(logits, axis=1)
        self._loss -= logarithms[np.arange(len(classes)), classes].sum(dtype=float)
        self.guesses += guesses[:, None].tolist()
        self.confidences += np.exp(logarithms.max(axis=1)).tolist()
        self.confusion.update(zip(classes.tolist(), guesses.tolist(), strict=True))

    def _add_sets(self, shares: np.ndarray, logits: np.ndarray) -> None:
        gold = shares >= APPLIES
        guessed = logits > special.logit(self._label_set.thresholds or APPLIES)
        self._gold += gold.sum(axis=0)
        self._guessed += guessed.sum(axis=0)
        self._right += (gold & guessed).sum(axis=0)
        self._num_exact += int(np.sum((gold == guessed).all(axis=1)))
        # As logaddexp(0, logits), which takes several times as long.
        softplus = np.maximum(logits, 0) + np.log1p(np.exp(-np.abs(logits)))
        self._loss += (softplus - logits * shares).mean(axis=1).sum(dtype=float)
        self.guesses += (np.flatnonzero(row).tolist() for row in guessed)
        self.confidences += np.exp((logits * guessed - softplus).sum(axis=1)).tolist()

    def scores(self) -> Scores:
        """As scikit-learn's: with one label a row, macro F1 passes over labels that never occur."""
        occurrences = self._gold + self._guessed
        f1 = 2 * self._right / np.maximum(occurrences, 1)
        is_counted = (occurrences > 0) | (self._label_set.problem_type == MULTI_LABEL)
        return {
            "macro_f1": float(f1[is_counted].mean()),
            "micro_f1": float(2 * self._right.sum() / max(occurrences.sum(), 1)),
            "accuracy": self._num_exact / self._num_rows,
            "loss": float(self._loss / self._num_rows),
        }

    def tallies(self) -> dict[str, Tally]:
        counts = (each.tolist() for each in (self._gold, self._guessed, self._right))
        return dict(zip(self._label_set.labels, map(Tally, *counts), strict=True))
