"""From logits to probabilities and losses."""

from collections.abc import Sequence

import numpy as np
from scipy import special


def mean_cross_entropy(logits: Sequence[np.ndarray], targets: Sequence[int]) -> float:
    """Averages the cross-entropy over vectors of logits, which may differ in length."""
    pairs = zip(logits, targets, strict=True)
    return float(np.mean([np.logaddexp.reduce(row) - row[target] for row, target in pairs]))


def probabilities(logits: np.ndarray) -> np.ndarray:
    return np.asarray(special.softmax(logits, axis=-1), np.float32)


def sigmoid(logits: np.ndarray) -> np.ndarray:
    return np.asarray(special.expit(logits))
