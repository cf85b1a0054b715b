import numpy as np
import pytest
import scipy.stats

from rss_jax.kernels.intervals import binomial_interval, ratio_interval


@pytest.mark.parametrize("successes", [0, 1, 500, 990, 1000])
def test_the_binomial_interval_matches_scipy_s_test(successes):
    expected = scipy.stats.binomtest(successes, 1000).proportion_ci()
    assert binomial_interval(successes, 1000) == pytest.approx(tuple(expected), abs=1e-9)


def test_the_ratio_interval_covers_the_truth_when_steps_are_correlated():
    rng, covered = np.random.default_rng(0), 0
    for _ in range(1000):
        steps = rng.integers(1, 100, 300)
        low, high = ratio_interval(rng.binomial(steps, rng.beta(2, 2, 300)), steps)
        covered += low < 0.5 < high
    assert 925 < covered < 970
