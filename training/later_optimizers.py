"""Optimizers from after the paper: AdamW, LAMB and Muon."""

from typing import Any

from keras import ops

from modeling.types import Tensor, Variable
from training.optimizer import BETA_1, BertAdam

# Five rounds of this polynomial in a matrix bring its singular values to about 1.
_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
_NEWTON_SCHULZ_ROUNDS = 5
# The root mean square of Muon's update: about twice Adam's, so that one rate suits both.
_MUON_UPDATE_SIZE = 0.4


class AdamW(BertAdam):
    """Adam with bias correction and decoupled weight decay (Loshchilov and Hutter, 2019)."""

    def _direction(
        self, is_dense: bool, gradient: Tensor, mean: Tensor, square: Tensor, step: Tensor
    ) -> Tensor:
        count = ops.cast(step, "float32") + 1
        mean, square = mean / (1 - BETA_1**count), square / (1 - self._beta_2**count)
        return super()._direction(is_dense, gradient, mean, square, step)


class Lamb(AdamW):
    """Moves each matrix by the same share of its own norm (You et al., 2020)."""

    def _scaled(self, update: Tensor, matrix: Variable) -> Tensor:
        size, distance = (ops.sqrt(ops.sum(ops.square(each))) for each in (matrix, update))
        return update * ops.where((size > 0) & (distance > 0), size / distance, 1.0)


class Muon(AdamW):
    """Moves a dense layer equally far in every direction of its momentum (Jordan et al., 2024).

    Embeddings, output layers and vectors get AdamW.
    """

    _beta_2 = 0.98

    def __init__(
        self, learning_rate: Any = 5e-5, weight_decay_rate: float = 0.1, **kwargs: Any
    ) -> None:
        super().__init__(learning_rate, weight_decay_rate, **kwargs)

    def _direction(
        self, is_dense: bool, gradient: Tensor, mean: Tensor, square: Tensor, step: Tensor
    ) -> Tensor:
        if not is_dense:
            return super()._direction(is_dense, gradient, mean, square, step)
        nesterov = BETA_1 * mean + (1 - BETA_1) * gradient
        return _orthogonalized(nesterov) * (_MUON_UPDATE_SIZE * max(mean.shape) ** 0.5)


def _orthogonalized(matrix: Tensor) -> Tensor:
    """Returns the matrix with its singular vectors kept, and its singular values near 1."""
    if matrix.shape[0] > matrix.shape[1]:  # The products are then of the shorter side.
        return ops.transpose(_orthogonalized(ops.transpose(matrix)))
    linear, cubic, quintic = _NEWTON_SCHULZ
    matrix /= ops.sqrt(ops.sum(ops.square(matrix))) + 1e-12
    for _ in range(_NEWTON_SCHULZ_ROUNDS):
        gram = matrix @ ops.transpose(matrix)
        matrix = linear * matrix + (cubic * gram + quintic * (gram @ gram)) @ matrix
    return matrix


OPTIMIZERS = {"bert_adam": BertAdam, "adamw": AdamW, "lamb": Lamb, "muon": Muon}
