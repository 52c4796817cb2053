"""How far a set of maps lie from one another."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from camboard.data.geometry import resized
from camboard.similarity import correlation, displayed
from camboard.util.arrays import Array

# One step of an 8-bit colour map: nobody can see less.
VISIBLE = 1 / 255
# A module's output that differs by less than this share, for one input, differs only by rounding.
ROUNDING = 1e-4


@dataclass(frozen=True)
class Spread:
    runs: int
    mean_r: float  # between pairs of maps as they are drawn
    interval: tuple[float, float]  # 95%, by leaving out one run at a time
    largest: float  # the largest change of a cell from the first map, as a share of the peak

    @property
    def visible(self) -> bool:
        return self.largest > VISIBLE

    def __str__(self) -> str:
        if self.largest == 0:
            return f"identical over {self.runs} runs"
        if not self.visible:
            return f"at most {self.largest:.0e} of the peak over {self.runs} runs"
        digits = 2 if self.mean_r < 0.995 else 4
        mean, low, high = (f"{value:.{digits}f}" for value in (self.mean_r, *self.interval))
        return f"a mean r of {mean} between runs (95% interval {low} to {high}, {self.runs} runs)"


def aligned(maps: Sequence[Array]) -> list[Array]:
    """At the first map's size: a random resize changes the grid."""
    return [values if values.shape == maps[0].shape else resized(values, *maps[0].shape) for values in maps]


def change(first: Array, second: Array) -> float:
    """The largest difference between two signed maps, each over its own peak."""
    a, b = (values / (np.abs(values).max() or 1) for values in aligned([first, second]))
    return float(np.abs(a - b).max())


def pairwise(maps: Sequence[Array], signed: bool = False) -> Array:
    """The matrix of r. A blank map counts as 1 beside another blank one, and as 0 beside any other."""
    shown = [values if signed else displayed(values) for values in aligned(maps)]
    matrix = np.ones((len(shown), len(shown)))
    for (i, a), (j, b) in itertools.combinations(enumerate(shown), 2):
        r = correlation(a, b)
        matrix[i, j] = matrix[j, i] = float(np.allclose(a, b)) if np.isnan(r) else r
    return matrix


def spread_of(maps: Sequence[Array]) -> Spread:
    count, matrix = len(maps), pairwise(maps)
    largest = max(change(maps[0], values) for values in maps)
    total = (matrix.sum() - count) / 2
    mean = float(total / (count * (count - 1) / 2)) if count > 1 else 1.0
    if count < 3:
        return Spread(count, mean, (-1.0, 1.0), largest)
    # Pairs share runs and so are not independent; runs are.
    without_each = (total - (matrix.sum(1) - 1)) / ((count - 1) * (count - 2) / 2)
    margin = _student(count - 1) * float(np.sqrt((count - 1) * without_each.var()))
    return Spread(count, mean, (max(-1.0, mean - margin), min(1.0, mean + margin)), largest)


def _student(freedom: int) -> float:
    """Student's 97.5% point, to within 3%."""
    return 1.96 + 2.37 / freedom + 2.82 / freedom**2 + 2.56 / freedom**3
