"""Confidence intervals."""

import numpy as np
from scipy import special


def upper_bound(count: int, trials: int, confidence: float) -> float:
    """Clopper and Pearson's exact one-sided bound on a probability."""
    return float(special.betaincinv(count + 1, trials - count, confidence)) if count < trials else 1.0


def binomial_interval(successes: int, trials: int, confidence: float = 0.95) -> tuple[float, float]:
    """The same on both sides."""
    each = (1 + confidence) / 2
    return 1 - upper_bound(trials - successes, trials, each), upper_bound(successes, trials, each)


def ratio_interval(totals: np.ndarray, weights: np.ndarray, confidence: float = 0.95) -> tuple[float, float]:
    """A normal interval for sum(totals) / sum(weights), whose entries come from independent episodes.

    The steps within an episode are correlated, so they must not be counted as samples.
    """
    ratio = totals.sum() / weights.sum()
    radius = special.ndtri((1 + confidence) / 2) * np.linalg.norm(totals - ratio * weights) / weights.sum()
    return float(ratio - radius), float(ratio + radius)
