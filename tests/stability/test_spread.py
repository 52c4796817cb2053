"""The statistics of a set of reruns, on maps whose truth is known."""

import numpy as np
import pytest

from camboard.stability.recipe.variance import effective_rank
from camboard.stability.spread import spread_of


def test_the_interval_covers_the_true_mean():
    def maps(seed):
        generator = np.random.default_rng(seed)
        return [10 + np.arange(16.0).reshape(4, 4) / 5 + generator.standard_normal((4, 4)) for _ in range(12)]

    trials = [spread_of(maps(seed)) for seed in range(200)]
    truth = np.mean([trial.mean_r for trial in trials])
    assert 0.88 <= np.mean([trial.interval[0] <= truth <= trial.interval[1] for trial in trials]) <= 0.99


def test_effective_rank_counts_equal_directions():
    waves = np.cos(np.pi * np.arange(1, 4)[:, None] * (np.arange(16) + 0.5) / 16)
    assert effective_rank(np.tile(waves, (5, 1)).reshape(15, 4, 4)) == pytest.approx(3)
