"""Choosing a threshold so that a bound on the failure rate holds at a stated confidence.

A search proposes thresholds, and its episodes count for nothing. The proposals are then tested on separate episodes,
from the most cautious on, until one fails. Such a fixed sequence of tests needs no correction for their number, and
no assumption that risk falls as the threshold rises.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import NamedTuple

from scipy import special

from rss_jax.errors import InputError
from rss_jax.kernels.intervals import upper_bound

SEARCH, TEST = 2, 3  # streams of episodes
_LEAST_HALVINGS, _MOST_TESTS = 7, 3
_EXPECTED_FAILURES, _DEFAULT_BUDGET = 30, 10_000

# From a threshold, a stream and a limit to the failures in one set of episodes. It may stop counting above the limit.
Trial = Callable[[float, int, int], int]


@dataclasses.dataclass(frozen=True)
class Plan:
    risk: float
    confidence: float
    episodes: int  # in each trial

    @staticmethod
    def of(risk: float, confidence: float, episodes: int | None = None) -> Plan:
        """By default, enough episodes that about 30 would fail at this risk, and at most 10,000."""
        episodes = episodes or min(math.ceil(_EXPECTED_FAILURES / risk), _DEFAULT_BUDGET)
        if episodes < (needed := math.ceil(math.log1p(-confidence) / math.log1p(-risk))):
            raise InputError(
                f"A risk of {risk:g} at a confidence of {confidence:g} cannot be shown with {episodes:,} episodes. "
                f"It needs at least {needed:,}, even if none fails: raise --episodes."
            )
        return Plan(risk, confidence, episodes)

    @property
    def allowed(self) -> int:
        """The most failures that still show the risk."""
        count = int(special.bdtrik(1 - self.confidence, self.episodes, self.risk)) + 1
        while count > 0 and upper_bound(count, self.episodes, self.confidence) > self.risk:
            count -= 1
        return count


class Tested(NamedTuple):
    threshold: float
    failures: int


def search(trial: Trial, allowed: int, lowest: float, highest: float) -> list[Tested]:
    """The thresholds that passed in a bisection, from the most cautious on."""
    passed, most_cautious = [], highest
    for _ in range(_LEAST_HALVINGS + allowed.bit_length()):  # more failures can tell closer thresholds apart
        middle = (lowest + highest) / 2
        if (failures := trial(middle, SEARCH, allowed)) <= allowed:
            passed.append(Tested(middle, failures))
            highest = middle
        else:
            lowest = middle
    if not passed and (failures := trial(most_cautious, SEARCH, allowed)) <= allowed:
        passed.append(Tested(most_cautious, failures))
    return passed


def calibrate(trial: Trial, plan: Plan, lowest: float, highest: float) -> Tested | None:
    """The least cautious threshold whose risk was shown, or None."""
    passed = search(trial, plan.allowed, lowest, highest)
    # The sequence ends at its first failure, so it starts where the search passed with room to spare.
    comfortable = [i for i, tested in enumerate(passed) if tested.failures <= plan.allowed // 3]
    rest = [tested.threshold for tested in passed[comfortable[-1] if comfortable else 0 :]]
    if not comfortable and rest and rest[0] < highest:
        rest.insert(0, highest)
    shown = None
    for threshold in rest if len(rest) <= _MOST_TESTS else [rest[0], rest[len(rest) // 2], rest[-1]]:
        if (failures := trial(threshold, TEST, plan.allowed)) > plan.allowed:
            break
        shown = Tested(threshold, failures)
    return shown
