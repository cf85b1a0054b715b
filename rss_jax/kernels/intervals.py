"""Two-sided confidence intervals."""

import numpy as np
from scipy import special


def binomial_interval(successes: int, trials: int, confidence: float = 0.95) -> tuple[float, float]:
    """Clopper and Pearson's exact interval for a probability."""
    tail = (1 - confidence) / 2
    low = special.betaincinv(successes, trials - successes + 1, tail) if successes else 0.0
    high = special.betaincinv(successes + 1, trials - successes, 1 - tail) if successes < trials else 1.0
    return float(low), float(high)


def ratio_interval(totals: np.ndarray, weights: np.ndarray, confidence: float = 0.95) -> tuple[float, float]:
    """A normal interval for sum(totals) / sum(weights), whose entries come from independent episodes.

    The steps within an episode are correlated, so they must not be counted as samples.
    """
    ratio = totals.sum() / weights.sum()
    radius = special.ndtri((1 + confidence) / 2) * np.linalg.norm(totals - ratio * weights) / weights.sum()
    return float(ratio - radius), float(ratio + radius)
