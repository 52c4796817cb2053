"""Masks over a model's input, kept coarse so that they can be enlarged where the model runs."""

from dataclasses import dataclass, replace

import numpy as np

from camboard.data.geometry import Frame, project
from camboard.util.arrays import Array, in_type_of


@dataclass(frozen=True)
class Masks:
    """At the input's size they are `down @ cells @ across`."""

    coarse: Array  # (masks, rows, columns)
    down: Array  # (height, rows)
    across: Array  # (columns, width)

    @classmethod
    def over(cls, coarse: Array, window: Frame, height: int, width: int) -> "Masks":
        """Enlarged smoothly over that window of the input, and zero outside it."""
        rows, columns = (np.eye(side, dtype=np.float32) for side in coarse.shape[1:])
        down = project(rows, replace(window, left=0, right=1), (len(rows), height))
        across = project(columns, replace(window, top=0, bottom=1), (width, len(columns)))
        return cls(coarse, np.nan_to_num(down), np.nan_to_num(across))

    def __getitem__(self, part: slice) -> "Masks":
        return replace(self, coarse=self.coarse[part])

    def stretched(self) -> "Masks":
        """Each shifted and scaled to run from 0 to 1 once it is enlarged."""
        coarse = self.coarse - self.coarse.min((1, 2), keepdims=True)
        down, across = self.down[_bends(self.down)], self.across[:, _bends(self.across.T)]
        for mask in coarse:
            extremes = down @ mask @ across
            mask -= extremes.min()
            mask /= np.ptp(extremes) or 1
        return replace(self, coarse=coarse)

    def applied(self, input_tensor: Array) -> Array:
        """(masks, channels, height, width)"""
        return in_type_of(input_tensor, input_tensor * (self.down @ self.coarse @ self.across)[:, None])


def _bends(spread: Array) -> Array:
    """The pixels on either side of each cell's centre. A mask is straight between those, so its extremes lie there."""
    changes = np.flatnonzero(np.diff(spread > 0, axis=0).any(1))
    return np.unique([0, *changes, *(changes + 1), len(spread) - 1])
