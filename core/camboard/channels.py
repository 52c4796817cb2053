"""Takes a map apart by channel, to show which of a layer's channels make it.

A map is a sum over channels, so each channel's part can be drawn, ranked or left out without running the model.
"""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from camboard.explain.cell import Cell
from camboard.methods import METHODS
from camboard.util.arrays import Array

CARRIED_SHARE = 0.9


@dataclass(frozen=True, eq=False)
class Channels:
    """One cell's map, split into a part for each channel of its layer. `channels_of` makes one."""

    weights: Array  # (channels,): the method's channel weights, or the mean gradient if it has none
    has_weights: bool  # whether `weights` are the method's own
    parts: Array  # (channels, height, width); they sum to the layer's map
    dead: Array  # (channels,): whether the channel's activation is zero everywhere

    def __repr__(self) -> str:
        return f"<Channels: {self.carriers} of {len(self.weights)} carry 90% of the map>"

    @property
    def contributions(self) -> Array:
        """Each channel's part, summed over the positions where the map is positive, (channels,)."""
        return self.parts[:, self.parts.sum(0) > 0].sum(1)

    @property
    def strongest(self) -> list[int]:
        """The indices of all the channels, from the largest contribution to the smallest."""
        return np.argsort(-self.contributions, kind="stable").tolist()

    @property
    def negative(self) -> Array:
        """Whether each channel counts against the target, (channels,).

        Its contribution decides, since a negative weight on a negative activation counts for the target. A channel
        that is silent wherever the map is positive is judged by the rest of the map.
        """
        return np.where(self.contributions != 0, self.contributions, self.parts.sum((1, 2))) < 0

    @property
    def carried(self) -> Array:
        """The share of all positive contributions that the strongest 1, 2, ... channels make up, (channels,)."""
        ordered = np.sort(np.maximum(self.contributions, 0).astype(np.float64))[::-1]
        return np.cumsum(ordered) / (ordered.sum() or 1)

    @property
    def carriers(self) -> int:
        """How many of the strongest channels it takes to make up nine tenths of the map. It is 0 for a blank map."""
        return int(np.searchsorted(self.carried, CARRIED_SHARE)) + 1 if self.carried[-1] else 0

    def without(self, switched_off: Collection[int]) -> Array:
        """The map with these channels left out of the sum, (height, width). The model is not run again."""
        return np.delete(self.parts, list(switched_off), 0).sum(0)


def channels_of(cell: Cell) -> Channels:
    """Splits a cell's map into its channels' parts. NaN counts as 0.

    Some maps are no sum over channels, and the parts are then those of the map that they start from: Grad-CAM's for
    Guided Grad-CAM, for example. Raises InputError for a method of the whole model, which has no channels.
    """
    activation, formula = np.nan_to_num(cell.activation), METHODS[METHODS[cell.method].inside or cell.method].formula
    dead = np.abs(activation).max((1, 2)) == 0
    if cell.channel_weights is not None:
        weights = np.nan_to_num(cell.channel_weights)
        return Channels(weights, True, weights[:, None, None] * activation, dead)
    gradient = np.zeros_like(activation) if cell.gradient is None else np.nan_to_num(cell.gradient)
    parts = formula(activation, gradient) * activation if formula else np.zeros_like(activation)
    return Channels(gradient.mean((1, 2)), False, parts, dead)
