"""Masks that hide parts of a model's input. They are kept coarse, and are enlarged only where the model runs."""

from dataclasses import dataclass, replace

import numpy as np

from camboard.data.geometry import Frame, laid_along
from camboard.util.arrays import Array, cast_like_input


@dataclass(frozen=True)
class Masks:
    """A stack of coarse masks, with the two matrices that enlarge them.

    At the input's size they are `down @ coarse @ across`, which has the shape (masks, height, width).
    """

    coarse: Array  # (masks, rows, columns)
    down: Array  # (height, rows)
    across: Array  # (columns, width)

    @classmethod
    def over(cls, coarse: Array, window: Frame, height: int, width: int) -> "Masks":
        """Masks that `coarse` gives when it is enlarged smoothly over a window of an input of this height and width.

        They are zero outside the window.
        """
        rows, columns = (np.eye(side, dtype=np.float32) for side in coarse.shape[1:])
        down, across = laid_along(rows, window, 1, height), laid_along(columns, window, 0, width).T
        return cls(coarse, np.nan_to_num(down), np.nan_to_num(across))

    def __getitem__(self, part: slice) -> "Masks":
        return replace(self, coarse=self.coarse[part])

    def stretched(self) -> "Masks":
        """The masks, each shifted and scaled to run from 0 to 1 once it is enlarged. A constant mask becomes all 0."""
        coarse = self.coarse - self.coarse.min((1, 2), keepdims=True)
        down, across = self.down[_bends(self.down)], self.across[:, _bends(self.across.T)]
        for mask in coarse:
            extremes = down @ mask @ across
            mask -= extremes.min()
            mask /= np.ptp(extremes) or 1
        return replace(self, coarse=coarse)

    def applied(self, input_tensor: Array) -> Array:
        """The input, (channels, height, width), multiplied by each mask: (masks, channels, height, width)."""
        return cast_like_input(input_tensor, input_tensor * (self.down @ self.coarse @ self.across)[:, None])


def _bends(enlarging: Array) -> Array:
    """The pixels along one axis at which an enlarged mask can have its extremes, given a (pixels, positions) matrix.

    They are the two ends, and those on either side of each coarse position's centre. A mask is straight between them.
    """
    changes = np.flatnonzero(np.diff(enlarging > 0, axis=0).any(1))
    return np.unique([0, *changes, *(changes + 1), len(enlarging) - 1])
