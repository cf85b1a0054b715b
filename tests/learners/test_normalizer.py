import numpy as np

from rss_jax.learners.normalizer import Normalizer


def test_merged_batches_match_numpy_and_bad_rows_are_skipped():
    rng = np.random.default_rng(0)
    batches = [rng.normal(mean, 2, (size, 3)) for mean, size in [(5, 100), (-1, 7), (2, 900)]]
    bad = np.array([[np.nan, 0, 0], [0, np.inf, 0], [0, 0, 1e30]])
    normalizer = Normalizer.identity(3).updated(bad)
    for batch in batches:
        normalizer = normalizer.updated(np.concatenate([batch, bad]))
    np.testing.assert_allclose(normalizer.mean, np.concatenate(batches).mean(0), rtol=1e-5)
    np.testing.assert_allclose(normalizer.variance, np.concatenate(batches).var(0), rtol=1e-5)


def test_a_feature_that_never_varied_stays_bounded():
    normalizer = Normalizer.identity(1).updated(np.zeros((1000, 1)))
    np.testing.assert_allclose(normalizer(np.array([[0.0], [1e-3], [0.1], [1e9]])), [[0], [0.1], [10], [10]], rtol=1e-6)
