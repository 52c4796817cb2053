"""Takes a map apart by channel, to show which of a layer's channels make it.

A map is a sum over channels, so each channel's part can be drawn, ranked or left out without running the model.
"""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from camboard.explain.cell import Cell
from camboard.methods import METHODS
from camboard.util.arrays import Array
from camboard.util.lazy import cached_property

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

    @cached_property
    def contributions(self) -> Array:
        """Each channel's part, summed over the positions where the map is positive, (channels,)."""
        return self.parts[:, self.parts.sum(0) > 0].sum(1)

    @cached_property
    def shares(self) -> Array:
        """The share of the drawn map that goes when each channel alone is switched off, (channels,).

        It is negative for a channel that holds the map down. Channels cancel one another, so these need not sum to 1.
        """
        return self._lost(self.parts)

    @cached_property
    def strongest(self) -> list[int]:
        """The indices of all the channels, from the largest share to the smallest."""
        return np.lexsort((-self.contributions, -self.shares.round(9))).tolist()

    @property
    def negative(self) -> Array:
        """Whether each channel counts against the target, (channels,).

        Its contribution decides, since a negative weight on a negative activation counts for the target. A channel
        that is silent wherever the map is positive is judged by the rest of the map.
        """
        return np.where(self.contributions != 0, self.contributions, self.parts.sum((1, 2))) < 0

    @cached_property
    def carried(self) -> Array:
        """The share of the drawn map that goes when the strongest 1, 2, ... channels are switched off, (channels,)."""
        return self._lost(np.cumsum(self.parts[self.strongest], 0, np.float64))

    @property
    def carriers(self) -> int:
        """How many of the strongest channels must be switched off to lose nine tenths of the map. 0 if it is blank."""
        carried = self.carried
        return int(np.argmax(carried >= CARRIED_SHARE)) + 1 if carried[-1] else 0

    def sign(self, channel: int) -> int:
        """-1 for a channel that adds to the map by being negative, so that its negative values are to be shown."""
        return -1 if self.weights[channel] < 0 and self.contributions[channel] > 0 and self.has_weights else 1

    def _lost(self, removed: Array) -> Array:
        whole = self.parts.sum(0, np.float64)
        drawn = np.maximum(whole, 0).sum()
        return np.asarray(1 - np.maximum(whole - removed, 0).sum((1, 2)) / drawn if drawn else np.zeros(len(removed)))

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
