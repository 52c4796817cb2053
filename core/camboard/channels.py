"""A map taken apart by channel."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from camboard.explain.cell import Cell
from camboard.methods import METHODS
from camboard.util.arrays import Array

CARRIED_SHARE = 0.9


@dataclass(frozen=True, eq=False)
class Channels:
    weights: Array  # the method's channel weights, or the mean gradient for methods that have none
    has_weights: bool
    parts: Array  # (channels, height, width); they sum to the layer's map
    dead: Array  # the activation is zero everywhere

    @property
    def contributions(self) -> Array:
        """What each channel adds where the map is positive."""
        return self.parts[:, self.parts.sum(0) > 0].sum(1)

    @property
    def strongest(self) -> list[int]:
        return np.argsort(-self.contributions, kind="stable").tolist()

    @property
    def negative(self) -> Array:
        return (self.weights < 0) & ~self.dead

    @property
    def carried(self) -> Array:
        """The share of all positive contributions that the strongest 1, 2, ... channels make up."""
        ordered = np.sort(np.maximum(self.contributions, 0).astype(np.float64))[::-1]
        return np.cumsum(ordered) / (ordered.sum() or 1)

    @property
    def carriers(self) -> int:
        """How few channels make up nine tenths of the map; 0 for a blank one."""
        return int(np.searchsorted(self.carried, CARRIED_SHARE)) + 1 if self.carried[-1] else 0

    def without(self, switched_off: Collection[int]) -> Array:
        """The map with these channels left out of the sum. The model is not run again."""
        return np.delete(self.parts, list(switched_off), 0).sum(0)


def channels_of(cell: Cell) -> Channels:
    activation, formula = np.nan_to_num(cell.activation), METHODS[cell.method].formula
    dead = np.abs(activation).max((1, 2)) == 0
    if cell.channel_weights is not None:
        weights = np.nan_to_num(cell.channel_weights)
        return Channels(weights, True, weights[:, None, None] * activation, dead)
    gradient = np.zeros_like(activation) if cell.gradient is None else np.nan_to_num(cell.gradient)
    parts = formula(activation, gradient) * activation if formula else np.zeros_like(activation)
    return Channels(gradient.mean((1, 2)), False, parts, dead)
