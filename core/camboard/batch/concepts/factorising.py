"""Splits a layer's activations into a few concepts, by non-negative matrix factorisation (NMF).

NMF writes the activation at each position as a sum of a few patterns, each with a strength that is never negative. It
needs values that are never negative too. So in a signed layer each channel counts as two: how far it is above its
median, and how far below.
"""

from dataclasses import dataclass

import numpy as np

from camboard.util.arrays import Array

_FITTING_ROUNDS, _SOLVING_ROUNDS = 80, 60


@dataclass(frozen=True, eq=False)
class Basis:
    """The patterns of a layer's concepts."""

    patterns: Array  # (concepts, channels), or twice the channels for a signed layer; each has the length 1
    medians: Array | None  # (channels,); None for a layer that is never negative

    @property
    def directions(self) -> Array:
        """What one unit of each concept adds to the layer's channels, (concepts, channels)."""
        return self.patterns if self.medians is None else np.subtract(*np.split(self.patterns, 2, 1))

    def strengths(self, positions: Array) -> Array:
        """How much of each concept there is at each of these (positions, channels), as (positions, concepts)."""
        found = np.zeros((len(self.patterns), len(positions)), np.float32)
        gram, products = self.patterns @ self.patterns.T, self.patterns @ _unsigned(positions, self.medians).T
        for _ in range(_SOLVING_ROUNDS):
            _improve(found, gram, products)
        return found.T

    def maps(self, activation: Array) -> Array:
        """Where each concept fires in a (channels, height, width) activation, as (concepts, height, width)."""
        return self.strengths(positions_of(activation)).T.reshape(-1, *activation.shape[1:])


def positions_of(activation: Array) -> Array:
    """A (channels, height, width) array as (positions, channels)."""
    return activation.reshape(len(activation), -1).T


def factorised(positions: Array, count: int, seed: int) -> tuple[Basis, float]:
    """Up to `count` concepts for these (positions, channels), and the share of their squared size that those keep."""
    medians = np.median(positions, 0) if positions.min() < 0 else None
    values = _unsigned(positions, medians)
    patterns = _first_patterns(values, min(count, values.shape[1]), np.random.default_rng(seed))
    strengths = np.zeros((len(patterns), len(values)), np.float32)
    for _ in range(_FITTING_ROUNDS):
        _improve(strengths, patterns @ patterns.T, patterns @ values.T)
        _improve(patterns, strengths @ strengths.T, strengths @ values)
    kept = np.vdot(strengths @ strengths.T, patterns @ patterns.T) / (np.square(values).sum(dtype=np.float64) or 1)
    patterns = patterns[patterns.any(1) & strengths.any(1)]
    return Basis(patterns / np.linalg.norm(patterns, axis=1, keepdims=True), medians), float(kept)


def _unsigned(positions: Array, medians: Array | None) -> Array:
    if medians is None:
        return np.maximum(positions, 0, dtype=np.float32)
    return np.maximum(np.hstack([positions - medians, medians - positions]), 0, dtype=np.float32)


def _first_patterns(values: Array, count: int, generator: np.random.Generator) -> Array:
    """Starts from real positions. Each is drawn by how little the earlier ones explain it, as k-means++ does."""
    sizes = np.einsum("ij,ij->i", values, values, dtype=np.float64)
    unexplained, patterns = sizes, list[Array]()
    while len(patterns) < count and unexplained.sum() > 1e-5 * sizes.sum():
        at = generator.choice(len(values), p=unexplained / unexplained.sum())
        patterns.append(values[at] / sizes[at] ** 0.5)
        unexplained = np.clip(sizes - np.square(values @ patterns[-1].astype(np.float32)), 0, unexplained)
    return np.array(patterns, np.float32).reshape(-1, values.shape[1])


def _improve(factor: Array, gram: Array, products: Array) -> None:
    """Sets each row of one factor to its best values, given the other rows and the other factor (the HALS update)."""
    for row in np.flatnonzero(np.diag(gram)):
        factor[row] = np.maximum(factor[row] + (products[row] - gram[row] @ factor) / gram[row, row], 0)
