"""Weights from an activation and its gradient, both (channels, height, width). The map is their weighted sum."""

import numpy as np
from threadpoolctl import ThreadpoolController

from camboard.util.arrays import Array

# NumPy's BLAS threads keep spinning after their work, which halves the speed of the model's next pass.
_BLAS = ThreadpoolController()


def gradcam(activation: Array, gradient: Array) -> Array:
    """
    >>> gradcam(np.ones((1, 1, 2)), np.array([[[1.0, 3.0]]]))
    array([2.])
    """
    weights = gradient.mean((1, 2))
    # Just before an instance norm the gradient averages to exactly zero. Its rounding error would make a fine map.
    return weights * 0 if np.abs(weights).max() < 1e-6 * gradient.max() else weights


def gradcam_plus_plus(activation: Array, gradient: Array) -> Array:
    """g² / (2g² + g³ΣA) cancels to 1 / (2 + gΣA), which needs no epsilon. ReLU(A) keeps it positive."""
    positive = np.maximum(gradient, 0)
    denominator = positive * np.maximum(activation, 0).sum((1, 2), keepdims=True)
    denominator += 2
    return np.divide(positive, denominator, out=denominator).sum((1, 2))


def xgradcam(activation: Array, gradient: Array) -> Array:
    total = activation.sum((1, 2))
    return np.einsum("chw,chw->c", gradient, activation) / np.where(total == 0, np.inf, total)


def hirescam(activation: Array, gradient: Array) -> Array:
    return gradient


def layercam(activation: Array, gradient: Array) -> Array:
    return np.maximum(gradient, 0)


def elementwise(activation: Array, gradient: Array) -> Array:
    return gradient * ((gradient > 0) == (activation > 0))


@_BLAS.wrap(limits=1, user_api="blas")
def eigencam(activation: Array, gradient: Array) -> Array:
    """The first singular vector, uncentred as in the paper, signed so that the map's strongest cells are positive."""
    cells = activation.reshape(len(activation), -1).astype(np.float64)
    if not np.isfinite(cells).all():
        return np.full(len(cells), np.nan)
    # The smaller of the two Gram matrices gives the same vector as a full SVD, far sooner.
    if cells.shape[0] <= cells.shape[1]:
        direction = np.linalg.eigh(cells @ cells.T)[1][:, -1]
    else:
        direction = cells @ np.linalg.eigh(cells.T @ cells)[1][:, -1]
        direction /= np.linalg.norm(direction) or 1
    return direction if np.sum((direction @ cells) ** 3) >= 0 else -direction
