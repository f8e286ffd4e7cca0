"""What counting tells of each word piece: how common it is, and what company it keeps."""

import math

import numpy as np

# The commonest pieces get a vector, from how often they stand beside the very commonest.
_MAX_DESCRIBED = 16_384
_MAX_CONTEXTS = 768
# As in word2vec, this power of the contexts' counts keeps the rare ones from dominating.
_CONTEXT_SMOOTHING = 0.75
# Each component is as large as this power of its singular value. 0 would make all equal.
_COMPONENT_WEIGHT = 0.3


def log_frequencies(text: np.ndarray, vocab_size: int) -> np.ndarray:
    """Up to a constant, and as if every piece had been seen once more."""
    logs = np.log1p(np.bincount(text, minlength=vocab_size))
    return np.asarray(logs - logs.mean())


def word_vectors(text: np.ndarray, vocab_size: int, size: int) -> np.ndarray:
    """[vocab_size, size], alike for pieces with like neighbours, and 0 for those not seen.

    They are the principal components of the pieces' mutual information with their left and
    right neighbours (Levy and Goldberg, 2014), with a root mean square of 1.
    """
    counts = np.bincount(text, minlength=vocab_size)
    by_count = np.argsort(-counts, kind="stable")
    described = by_count[: min(np.count_nonzero(counts), _MAX_DESCRIBED)]
    ranks = np.argsort(by_count)[text]
    shape = len(described), min(len(described), _MAX_CONTEXTS)
    left, right = _pairs(ranks[1:], ranks[:-1], shape), _pairs(ranks[:-1], ranks[1:], shape)
    together = np.hstack([left, right])

    context_weights = (together.sum(axis=0) + 1) ** _CONTEXT_SMOOTHING
    by_chance = np.outer(together.sum(axis=1) + 1, context_weights / context_weights.sum())
    information = np.log1p(together / by_chance)
    information /= np.linalg.norm(information, axis=1, keepdims=True) + 1e-9

    components = _principal_components(information, size)
    vectors = np.zeros((vocab_size, size))
    vectors[described, : components.shape[1]] = components / (components.std() + 1e-9)
    return vectors


def _pairs(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """How often each row occurs with each column, of those that the shape has room for."""
    fits = (rows < shape[0]) & (columns < shape[1])
    cells = np.ravel_multi_index((rows[fits], columns[fits]), shape)
    return np.bincount(cells, minlength=math.prod(shape)).reshape(shape)


def _principal_components(rows: np.ndarray, most: int) -> np.ndarray:
    rows = rows - rows.mean(axis=0)
    variances, axes = np.linalg.eigh(rows.T @ rows)
    variances, axes = variances[::-1][:most], axes[:, ::-1][:, :most]
    # An axis's sign is up to the library, and all workers must start from the same weights.
    axes = axes * np.sign(np.linspace(1, 2, len(axes)) @ axes)
    singular_values = np.sqrt(variances.clip(1e-9))
    return np.asarray(rows @ axes * singular_values ** (_COMPONENT_WEIGHT - 1))
