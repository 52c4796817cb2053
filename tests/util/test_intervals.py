"""Confidence intervals, against SciPy and by their coverage."""

import numpy as np
import pytest
from scipy import stats

from camboard.util.intervals import difference_of_shares, mean_of, share_of


@pytest.mark.parametrize("count", [3, 8, 200])
def test_intervals_equal_scipys(count):
    values = np.random.default_rng(count).standard_normal(count)
    mean, share = mean_of(values), share_of(values > -1)
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    assert mean.high - mean.low == pytest.approx(expected.high - expected.low, rel=1e-9)
    wilson = stats.binomtest(int((values > -1).sum()), count).proportion_ci(method="wilson")
    assert (share.low, share.high) == pytest.approx(wilson, abs=1e-3)


def test_the_interval_of_a_paired_difference_covers_the_truth():
    generator, covered = np.random.default_rng(0), []
    for _ in range(500):
        hardness = generator.random(30)
        found = difference_of_shares(hardness < 0.9, hardness + generator.normal(0, 0.1, 30) < 0.7)
        covered.append(found.low <= 0.2 <= found.high)
    assert 0.93 <= np.mean(covered) <= 0.99
