"""Tells from a layer's weights alone whether they are still those that its initialiser drew.

Weights that were trained only a little look just as random, so their shape is not enough. Two signs do not survive even
a few steps of training: a uniform initialiser's hard limit, which some weight soon crosses, and a bias of exactly zero.
A layer with neither, such as one with normal weights and no bias, is never called untrained.
"""

from collections.abc import Collection

import numpy as np

from camboard.util.arrays import Array

_FEWEST_WEIGHTS = 64  # fewer can stay within the limit by chance
_SIGMAS = 4.5  # how far a statistic may be from its expected value, in standard errors
_ROUNDING = 2**-8  # of a weight that was stored in half precision
_ROWS_COMPARED = 32


def is_as_initialised(arrays: Collection[Array], outputs_first: bool) -> bool:
    """Whether a layer's matrix and bias look untrained. `outputs_first` is true of PyTorch's matrices."""
    matrices, biases = [one for one in arrays if one.ndim > 1], [one for one in arrays if one.ndim == 1]
    if len(matrices) != 1 or len(biases) > 1 or matrices[0].size < _FEWEST_WEIGHTS:
        return False
    matrix = matrices[0] if outputs_first else matrices[0].T
    rows, bias = matrix.reshape(len(matrix), -1), biases[0] if biases else None
    if bias is not None and not bias.any():
        return not rows.any() or _is_noise(rows)
    fan_in, fan_out = rows.shape[1], matrix.size // matrix.shape[1]
    if bias is not None and np.ptp(bias) > 0 and np.abs(bias).max() > fan_in**-0.5 * (1 + _ROUNDING):
        return False
    # These are the limits of PyTorch's default, and of LeCun's, He's and Glorot's initialisers.
    limits = np.sqrt([1 / fan_in, 3 / fan_in, 6 / fan_in, 6 / (fan_in + fan_out)])
    largest, is_rounded = float(np.abs(rows).max()), not (rows.astype(np.float32).view(np.uint32) & 0x1FFF).any()
    for limit in limits:
        # Of many uniform values, the largest lies very near the limit.
        slack = _ROUNDING if is_rounded else 1e-6
        if 1 - 12 / rows.size - slack <= largest / limit <= 1 + slack:
            spread = np.mean(np.square(rows / limit, dtype=np.float64))
            return bool(abs(spread - 1 / 3) < _SIGMAS * np.sqrt(4 / 45 / rows.size) + slack) and _is_noise(rows)
    return False


def _is_noise(rows: Array) -> bool:
    """Whether the values could be independent draws around zero, from a uniform or normal distribution."""
    values = rows / np.sqrt(np.mean(np.square(rows, dtype=np.float64)))
    if abs(values.mean()) > _SIGMAS / np.sqrt(values.size):
        return False
    if np.mean(np.square(np.square(values))) > 3 + _SIGMAS * np.sqrt(24 / values.size):
        return False
    # Training ties the classes' rows together: what speaks for one class speaks against another.
    some = values[:_ROWS_COMPARED]
    products = (some @ some.T)[np.triu_indices(len(some), 1)] / np.sqrt(rows.shape[1])
    return not products.size or bool(np.sqrt(np.mean(products**2)) < 1.1 + _SIGMAS / np.sqrt(2 * products.size))
