"""Tells from a layer's weights alone whether they are still those that its initialiser drew.

Weights that were trained only a little look just as random, so their shape is not enough. Two signs do not survive even
a few steps of training: a uniform initialiser's hard limit, which some weight soon crosses, and a bias that is the same
for every output. A layer that looks random and can show neither sign is unclear, unless it `answers_beyond_chance`.
"""

import math
from collections.abc import Collection, Iterable, Sequence
from typing import Literal

import numpy as np

from camboard.util.arrays import Array

Training = Literal["untrained", "unclear", "trained"]
Layer = Collection[Array]  # its matrix, and its bias if it has one

_FEWEST_WEIGHTS = 256  # fewer can all stay within the limit through a light training
_SIGMAS = 4.5  # how far a statistic may be from its expected value, in standard errors
_ROUNDING = 2**-8  # of a weight that was stored in half precision
_ROUND_NUMBERS = (0.001, 0.01, 0.02, 0.05, 0.1, 1)  # that people give an initialiser
_GAINS = (1, 2**0.5, 5 / 3)  # of He's and Glorot's initialisers, for no activation, ReLU and tanh
_ROWS_COMPARED, _LEAST_CHANCE = 32, 0.002
_LEAST_NORMAL_KURTOSIS = 2.4  # halfway between a uniform and a normal distribution's
_MOST_ROUNDED_KURTOSIS = 2.7
_LUCK = 1e-5  # how often random weights may pass for trained ones by their answer to an image


def training_of(layers: Sequence[Layer], outputs_first: bool) -> Training:
    """What the weights show of the last of these layers. A small one is unclear unless more shows the same.

    `outputs_first` is true of PyTorch's matrices. "trained" stands for all that does not look otherwise.
    """
    count = 0
    if len(layers) > 1 and outputs_first and _had_a_little_training(layers[-2]):
        # The last layer was trained along with it, and may by luck have stayed within its limit.
        return "unclear" if (found := _training_of_one(layers[-1], True)) == "untrained" else found
    for layer in reversed(layers):
        if (found := _training_of_one(layer, outputs_first)) != "untrained":
            return "unclear" if count else found
        count += sum(array.size for array in layer if array.ndim > 1)
        if count >= _FEWEST_WEIGHTS or any(array.ndim == 1 and not array.any() for array in layer):
            return found
    return "unclear" if count else "trained"


def answers_beyond_chance(rows: Array, features: Array) -> bool:
    """Whether a layer's (outputs, inputs) matrix answers these features more strongly than random weights would.

    Drawn weights know nothing of the features, so their answer is a normal draw of a known deviation. Training lines
    the weights up with the features, even where it leaves them looking like noise.
    """
    centred = rows.astype(np.float64) - rows.mean()
    deviation = centred.std() * np.linalg.norm(features)
    return bool(deviation and len(rows) * math.erfc(np.abs(centred @ features).max() / deviation / 2**0.5) < _LUCK)


def _had_a_little_training(layer: Layer) -> bool:
    """Whether it is a linear layer of PyTorch's that has only just crossed the default's limit."""
    rows = next((one for one in layer if one.ndim == 2), None)
    return rows is not None and 1 + _ROUNDING < np.abs(rows).max() * rows.shape[1] ** 0.5 < 1.1


def _training_of_one(layer: Layer, outputs_first: bool) -> Training:
    # Weight norm keeps each row's length in a column of its own, and may keep the product too.
    matrices = [one for one in layer if one.ndim > 1 and (one.size > len(one) or not outputs_first)]
    biases = [one for one in layer if one.ndim == 1]
    if len({one.shape for one in matrices}) != 1 or len(biases) > 1:
        return "trained"
    matrix = matrices[0] if outputs_first else matrices[0].T
    rows, bias = matrix.reshape(len(matrix), -1), biases[0] if biases else None
    if not rows.any() or (rows.min() >= 0 and _fills_a_limit(rows - 0.5, [0.5])):  # as `torch.rand` leaves them
        return "untrained"
    if not _is_noise(rows):
        return "trained"
    fan_in, fan_out = rows.shape[1], matrix.size // matrix.shape[1]
    share_of_limit = 1.0 if bias is None else float(np.abs(bias).max()) * fan_in**0.5
    # A few weights often fit some limit by chance, so there it counts more that biases differ and are not as drawn.
    has_moved = bias is not None and np.ptp(bias) and (share_of_limit > 1 + _ROUNDING or not outputs_first)
    if bias is not None and bias.size == 1 and not outputs_first:
        # It began at zero, unless it was set by hand: to a round number, or to the log-odds of a rare class.
        has_moved = abs(one := float(bias[0])) < 0.5 and abs(100 * one - round(100 * one)) > 1e-4
    if has_moved and rows.size < _FEWEST_WEIGHTS:
        return "trained"
    # The limits of PyTorch's, LeCun's, He's and Glorot's. A bias may have been set by hand.
    if _fills_a_limit(rows, np.sqrt([1 / fan_in, 3 / fan_in, 6 / fan_in, 6 / (fan_in + fan_out)])):
        return "untrained"
    if bias is not None and (not bias.any() or (bias.size > 1 and not np.ptp(bias))):
        # One row looks like noise after any training, so its spread must fit too.
        return "untrained" if len(rows) > 1 or _is_spread_as_drawn(rows) else "unclear"
    if _fills_a_limit(rows, [*_ROUND_NUMBERS, *np.sqrt([12 / (fan_in + fan_out), 6 / fan_out])]):
        return "unclear"  # a little training can reach such a limit by chance
    # Only PyTorch starts with a random bias. Another framework's is zero, or was set to a large one.
    if bias is not None and (_began_at_zero(bias, share_of_limit) if outputs_first else np.abs(bias).max() < 0.5):
        return "trained"
    if len(rows) == 1:
        return "unclear" if _is_spread_as_drawn(rows) else "trained"
    return "trained" if _is_like_the_default(rows) else "unclear"


def _is_like_the_default(rows: Array) -> bool:
    """Whether the values are spread about as PyTorch's default. If they are past its limit, they were trained."""
    # Training rounds a uniform distribution off towards a normal one, which is told from a normal draw by its spread.
    most = _LEAST_NORMAL_KURTOSIS if _is_spread_as_drawn(rows, 2.5) else _MOST_ROUNDED_KURTOSIS
    return bool(0.85 < rows.std() * (3 * rows.shape[1]) ** 0.5 < 1.5 and _kurtosis(rows) < most)


def _began_at_zero(bias: Array, share_of_limit: float) -> bool:
    """Whether a bias is too tiny, or cancels too well, to be a random one. A fine-tuning leaves it so."""
    is_tiny = share_of_limit < 0.1 and share_of_limit**bias.size < _LEAST_CHANCE
    return is_tiny or bool(abs(bias.sum()) < _LEAST_CHANCE * np.abs(bias).sum())


def _is_spread_as_drawn(rows: Array, errors: float = 3.5) -> bool:
    """Whether they are normal, within so many standard errors of an initialiser's deviation or a round one."""
    usual = np.sqrt([1 / rows.shape[1], 2 / rows.shape[1], 1])
    deviations = np.array([*np.outer(usual, _GAINS).ravel(), *_ROUND_NUMBERS])
    is_near = np.abs(rows.std() / deviations - 1) < errors / np.sqrt(2 * rows.size)
    return bool(is_near.any()) and (rows.size < _FEWEST_WEIGHTS or _kurtosis(rows) > _LEAST_NORMAL_KURTOSIS)


def _fills_a_limit(rows: Array, limits: Iterable[float]) -> bool:
    """Whether the values are spread evenly up to one of these limits, as a uniform initialiser leaves them."""
    largest = float(np.abs(rows).max())
    is_rounded = not (rows.ravel()[:64].astype(np.float32).view(np.uint32) & 0x1FFF).any()
    slack = _ROUNDING if is_rounded else 1e-6
    # Of many uniform values, the largest lies very near the limit.
    return any(
        1 - 12 / rows.size - slack <= largest / limit <= 1 + slack
        and abs(np.mean(np.square(rows / limit)) - 1 / 3) < _SIGMAS * np.sqrt(4 / 45 / rows.size) + slack
        for limit in limits
    )


def _kurtosis(rows: Array) -> float:
    squares = np.square(rows[:_ROWS_COMPARED], dtype=np.float64)
    return float(np.mean(squares**2) / np.mean(squares) ** 2)


def _is_noise(rows: Array) -> bool:
    """Whether the values could be independent draws around zero, from a uniform or normal distribution."""
    if np.mean((some := rows[:_ROWS_COMPARED]) == 0) > 0.1:  # A draw is never exactly zero.
        return False
    values = some / np.sqrt(np.mean(np.square(some, dtype=np.float64)))
    error = _SIGMAS / np.sqrt(values.size)
    if abs(values.mean()) > error or _kurtosis(rows) > 3 + error * np.sqrt(24):
        return False
    # Training ties the classes' rows together: what speaks for one class speaks against another.
    products = (values @ values.T)[np.triu_indices(len(values), 1)] / np.sqrt(rows.shape[1])
    return not products.size or bool(np.sqrt(np.mean(products**2)) < 1.1 + _SIGMAS / np.sqrt(2 * products.size))
