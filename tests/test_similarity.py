"""The measures of how alike two maps are."""

import numpy as np
import pytest
from scipy import stats

from camboard.similarity import concentration, overlap, rank_correlation


def test_rank_correlation_overlap_and_concentration_give_known_values():
    first, second = np.maximum(np.random.default_rng(0).standard_normal((2, 10, 10)), 0)
    assert rank_correlation(first, second) == pytest.approx(stats.spearmanr(first.ravel(), second.ravel())[0])
    assert np.isnan(rank_correlation(first, np.zeros_like(first)))
    ramp = np.arange(100.0)
    assert overlap(ramp, np.roll(ramp, -10)) == pytest.approx(10 / 30)
    assert concentration(np.ones(100)) == pytest.approx(0.2)
