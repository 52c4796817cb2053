"""Hides pixels without leaving a hole whose shape the model could read.

This is the noisy linear imputation of Rong et al., "A Consistent and Efficient Evaluation Strategy for Attribution
Methods", 2022, arXiv:2202.00449, which is known as ROAD.
"""

import cv2
import numpy as np

from camboard.util.arrays import Array

NOISE = 0.01  # the standard deviation of what is added to each imputed value
_NEIGHBOURS = np.array([[1, 2, 1], [2, 0, 2], [1, 2, 1]], np.float32) / 12
_TOLERANCE = 3e-7  # of the equations, as a share of the image's range; the values are then right to well within NOISE
_COARSEST = 32  # pixels along the shorter side


def imputed(image: Array, hidden: Array, noise: float = NOISE) -> Array:
    """A (channels, height, width) image with each `hidden` pixel set to its neighbours' weighted mean, plus noise.

    `hidden` is (height, width) of booleans, and must leave at least one pixel.
    """
    filled = np.stack([_filled(channel, hidden) for channel in image.astype(np.float32)])
    return np.where(hidden, filled + np.random.default_rng(0).normal(0, noise, image.shape), image).astype(np.float32)


def _filled(channel: Array, hidden: Array) -> Array:
    """Solves the linear equations by conjugate gradients, starting from the solution at half the size."""
    unknown, (height, width) = hidden.astype(np.float32), channel.shape
    guess = np.full_like(channel, channel[~hidden].mean())
    if min(height, width) > _COARSEST:
        known, total = (
            cv2.resize(one, (width // 2, height // 2), interpolation=cv2.INTER_AREA)
            for one in (1 - unknown, channel * (1 - unknown))
        )
        guess = cv2.resize(_filled(total / np.maximum(known, 1e-6), known == 0), (width, height))
    own_weight = _neighbour_sum(np.ones_like(channel))  # less than 1 at the image's edge

    def imbalance(values: Array) -> Array:
        return np.asarray((own_weight * values - _neighbour_sum(values)) * unknown)

    values = np.where(hidden, guess, channel)
    direction = residual = -imbalance(values)
    size, enough = cv2.norm(residual, cv2.NORM_L2SQR), unknown.sum() * (_TOLERANCE * np.ptp(channel)) ** 2
    for _ in range(4 * (height + width)):
        if size <= enough:
            break
        moved = imbalance(direction)
        if (curvature := float(np.einsum("hw,hw->", direction, moved))) <= 0:  # only rounding is left
            break
        values, residual = values + size / curvature * direction, residual - size / curvature * moved
        before, size = size, cv2.norm(residual, cv2.NORM_L2SQR)
        direction = residual + size / before * direction
    return values


def _neighbour_sum(values: Array) -> Array:
    return cv2.filter2D(values, -1, _NEIGHBOURS, borderType=cv2.BORDER_CONSTANT)
