"""Measures how far a set of maps lie from one another.

Each map here is raw and signed, (height, width). "r" is Pearson's correlation, which is 1 for identical maps.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from camboard.data.geometry import resized
from camboard.similarity import as_drawn, correlation
from camboard.util.arrays import Array
from camboard.util.intervals import student_t

# A map that changes by less than this share of its peak looks the same: it is one step of an 8-bit colour map.
VISIBLE = 1 / 255
# A module's output that differs by less than this share, for one input, differs only by rounding.
ROUNDING = 1e-4


@dataclass(frozen=True)
class Spread:
    """How much the maps of several runs differ. As a string, it is a phrase for use in a sentence."""

    runs: int
    mean_r: float  # between pairs of maps as they are drawn
    interval: tuple[float, float]  # the 95% interval of `mean_r`, found by leaving out one run at a time
    largest: float  # the largest change from the first map at any position, as a share of the peak

    @property
    def visible(self) -> bool:
        """Whether any map differs from the first by enough to be seen in a picture."""
        return self.largest > VISIBLE

    def __str__(self) -> str:
        if self.largest == 0:
            return f"the same map in all {self.runs} runs"
        if not self.visible:
            return f"at most {self.largest:.0e} of the map's peak in {self.runs} runs"
        digits = 2 if self.mean_r < 0.995 else 4
        similarity = f"similarity {self.mean_r:.{digits}f} over {self.runs} runs, where 1 is identical"
        return f"maps that {self.in_words} ({similarity})"

    @property
    def in_words(self) -> str:
        """How alike visibly different maps are, to follow "The maps"."""
        if self.mean_r < 0.3:
            return "have little in common"
        return "are only partly alike" if self.mean_r < 0.8 else "are alike, but not the same"


def aligned(maps: Sequence[Array]) -> list[Array]:
    """The maps, all at the first one's resolution. A random resize of the input can give each run another."""
    return [values if values.shape == maps[0].shape else resized(values, *maps[0].shape) for values in maps]


def change(first: Array, second: Array) -> float:
    """The largest difference between two signed maps, after each is divided by its own peak. It is from 0 to 2."""
    a, b = (values / (np.abs(values).max() or 1) for values in aligned([first, second]))
    return float(np.abs(a - b).max())


def pairwise(maps: Sequence[Array], signed: bool = False) -> Array:
    """The r of every pair of maps, as (maps, maps). Only their positive parts are compared, unless `signed`.

    A flat map has no r, so it counts as 1 beside an equal map, as when both are blank, and as 0 beside any other.
    """
    shown = [values if signed else as_drawn(values) for values in aligned(maps)]
    matrix = np.ones((len(shown), len(shown)))
    for (i, a), (j, b) in itertools.combinations(enumerate(shown), 2):
        r = correlation(a, b)
        matrix[i, j] = matrix[j, i] = float(np.allclose(a, b)) if np.isnan(r) else r
    return matrix


def spread_of(maps: Sequence[Array]) -> Spread:
    """The spread of these maps, one from each run. With fewer than three, the interval is all of -1 to 1."""
    count, matrix = len(maps), pairwise(maps)
    largest = max(change(maps[0], values) for values in maps)
    total = (matrix.sum() - count) / 2  # of r over all pairs, each counted once
    mean = float(total / (count * (count - 1) / 2)) if count > 1 else 1.0
    if count < 3:
        return Spread(count, mean, (-1.0, 1.0), largest)
    # Pairs share runs and so are not independent, but runs are. So this is a jackknife over the runs.
    without_each = (total - (matrix.sum(1) - 1)) / ((count - 1) * (count - 2) / 2)
    margin = student_t(count - 1) * float(np.sqrt((count - 1) * without_each.var()))
    return Spread(count, mean, (max(-1.0, mean - margin), min(1.0, mean + margin)), largest)
