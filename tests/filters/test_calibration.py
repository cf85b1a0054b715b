import numpy as np
import pytest
from scipy import special, stats

from rss_jax import InputError
from rss_jax.filters.calibration import Plan, calibrate


def calibrated_risks(true_risk, plan, count=300):
    rng = np.random.default_rng(0)

    def once():
        streams = {}

        def trial(threshold, stream, limit):
            draws = streams.setdefault(stream, rng.uniform(size=plan.episodes))  # a stream repeats its episodes
            return int((draws < true_risk(threshold)).sum())

        return calibrate(trial, plan, -3, 4)

    return np.array([true_risk(shown.threshold) for shown in (once() for _ in range(count)) if shown])


@pytest.mark.parametrize(("risk", "confidence", "episodes"), [(0.05, 0.9, 600), (1e-3, 0.99, 10_000), (0.5, 0.6, 2)])
def test_the_failures_allowed_are_the_most_that_a_binomial_test_passes(risk, confidence, episodes):
    allowed = Plan.of(risk, confidence, episodes).allowed
    assert stats.binom.cdf(allowed, episodes, risk) <= 1 - confidence < stats.binom.cdf(allowed + 1, episodes, risk)


@pytest.mark.parametrize("width", [1, 0.1, 0.01])
def test_calibration_is_valid_and_not_timid(width):
    risks = calibrated_risks(lambda threshold: special.ndtr((0.3 - threshold) / width), Plan.of(0.05, 0.9))
    assert len(risks) > 290
    assert (risks > 0.05).mean() <= 0.1
    assert np.median(risks) >= 0.025


def test_it_stays_valid_where_risk_does_not_fall_with_the_threshold():
    risks = calibrated_risks(lambda threshold: 0.0501 + 0.01 * np.sin(40 * threshold) ** 2, Plan.of(0.05, 0.9))
    assert len(risks) <= 30  # no threshold deserves a certificate


def test_a_risk_that_the_budget_cannot_show_is_refused_with_the_number_needed():
    with pytest.raises(InputError, match="at least 4,603"):
        Plan.of(1e-3, 0.99, 4602)
    assert Plan.of(1e-3, 0.99, 4603).allowed == 0
