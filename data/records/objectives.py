"""Turning a stored record into another objective's example. Its masks are undone first.

As in a record, the first read and target are those of next-sentence prediction.
"""

import random

import numpy as np

from data.batches.examples import Example
from data.records.masking import Masker, masking_budget


def masked_afresh(
    example: Example, masker: Masker, rng: random.Random, rate: float | None = None
) -> Example:
    """With masks in other places: on a share `rate` of its tokens, else as many as it had."""
    assert example.weights is not None
    words = unmasked(example)
    if rate is None:
        budget = int(np.count_nonzero(example.weights[1:]))
    else:
        budget = masking_budget(len(words), rate, len(words))
    token_ids, positions = masker(words.tolist(), budget, rng)
    return Example(
        np.array(token_ids, np.int32),
        example.segment_ids,
        np.array([0, *positions], np.int32),
        [example.targets[0], *words[positions]],
        np.array([example.weights[0], *[1] * len(positions)], np.float32),
    )


def next_words(example: Example, direction: str) -> Example:
    """For a language model: each token predicts the one after it, or before it if "rtl"."""
    words = unmasked(example)
    earlier = np.arange(len(words) - 1, dtype=np.int32)
    reads, predicted = (earlier, earlier + 1) if direction == "ltr" else (earlier + 1, earlier)
    weights = np.ones(len(words), np.float32)
    weights[0] = 0
    reads, targets = (np.insert(each, 0, 0) for each in (reads, words[predicted]))
    return Example(words, example.segment_ids, reads, targets, weights)


def unmasked(example: Example) -> np.ndarray:
    assert example.weights is not None
    is_masked = np.flatnonzero(example.weights[1:]) + 1
    words = example.token_ids.copy()
    words[example.reads[is_masked]] = np.asarray(example.targets)[is_masked]
    return words
