"""Means and shares with their 95% intervals. They come from formulas, so one statistic always has one interval."""

from dataclasses import dataclass

import numpy as np

from camboard.util.arrays import Array

_Z = 1.96


@dataclass(frozen=True)
class Estimate:
    """A mean over some images, with its 95% interval."""

    mean: float
    low: float
    high: float
    count: int

    @property
    def excludes_zero(self) -> bool:
        """Whether all of the interval lies on one side of zero."""
        return self.low > 0 or self.high < 0


def student_t(freedom: int) -> float:
    """The 97.5% point of Student's t distribution with so many degrees of freedom."""
    from scipy.special import stdtrit  # only here, since most commands need no interval and would wait for the import

    return float(stdtrit(freedom, 0.975))


def mean_of(values: Array, span: tuple[float, float] = (-np.inf, np.inf)) -> Estimate:
    """The mean of values that lie within `span`, with Student's interval. For fewer than three it is all of `span`."""
    mean, count = float(values.mean()), len(values)
    margin = student_t(count - 1) * float(values.std(ddof=1)) / count**0.5 if count > 2 else np.inf
    return Estimate(mean, max(span[0], mean - margin), min(span[1], mean + margin), count)


def share_of(values: Array) -> Estimate:
    """The share of the values that are true, with Wilson's interval.

    >>> found = share_of(np.ones(4))
    >>> round(found.low, 2), found.high
    (0.51, 1.0)
    """
    share, count = float(values.mean()), len(values)
    centre = (share * count + _Z**2 / 2) / (count + _Z**2)
    margin = _Z * (share * (1 - share) * count + _Z**2 / 4) ** 0.5 / (count + _Z**2)
    return Estimate(share, 0.0 if share == 0 else centre - margin, 1.0 if share == 1 else centre + margin, count)


def difference_of_shares(first: Array, second: Array) -> Estimate:
    """By how much one share exceeds another over the same images, with the adjusted interval of Bonett and Price."""
    count = len(first)
    gained, lost = (((a > b).sum() + 1) / (count + 2) for a, b in ((first, second), (second, first)))
    margin = _Z * float((gained + lost - (gained - lost) ** 2) / (count + 2)) ** 0.5
    low, high = np.clip([gained - lost - margin, gained - lost + margin], -1, 1).tolist()
    return Estimate(float(first.mean() - second.mean()), low, high, count)
