"""The settings of the five kinds of shield. Nothing here loads JAX."""

import dataclasses
from collections.abc import Mapping
from typing import Annotated, Any, Literal, get_args

import msgspec

from rss_jax.errors import InputError, unknown
from rss_jax.settings import Count, Fraction, NonNegative, build, described

Kind = Literal["value", "qcbf", "rcbf", "rollout", "gameplay"]
Short = Annotated[int, msgspec.Meta(ge=1, le=4096)]

KINDS = get_args(Kind)
CRITIC_KINDS, ROLLOUT_KINDS = KINDS[:3], KINDS[3:]
SIMULATING_KINDS = KINDS[2:]
_USERS = {
    "kappa": ("qcbf", "rcbf"),
    **dict.fromkeys(("hysteresis", "latch"), ("value",)),
    **dict.fromkeys(("horizon", "delay", "futures"), ROLLOUT_KINDS),
    **dict.fromkeys(("expected_force", "attacker_steps"), (*CRITIC_KINDS, "gameplay")),
    "fit_steps": CRITIC_KINDS,
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class ShieldSettings:
    kappa: Fraction = described(0.3, "qcbf and rcbf: the share of V - ε that a step must keep")
    hysteresis: NonNegative = described(0.0, "value: the margin that a release needs")
    latch: Annotated[int, msgspec.Meta(ge=0, le=10**6)] = described(0, "value: steps of fallback after each refusal")
    horizon: Short = described(50, "rollout and gameplay: the steps of each imagined future")
    delay: Short = described(4, "rollout and gameplay: the steps that a verdict takes to compute, and then governs")
    futures: Short = described(16, "rollout and gameplay: how many are imagined")
    expected_force: NonNegative | None = described(
        None, "the force that the shield prepares for; by default the attack's, and for gameplay at least force_max"
    )
    attacker_steps: Count = described(5_000_000, "the least that each of the attackers that it expects is trained for")
    fit_steps: Count = described(8_000_000, "value, qcbf and rcbf: steps on which the critic is fitted")

    def __post_init__(self) -> None:
        if self.horizon <= 2 * self.delay:
            raise InputError(f"horizon ({self.horizon}) must exceed twice the delay, or the fallback never acts.")

    @staticmethod
    def of(kind: str, values: Mapping[str, Any]) -> ShieldSettings:
        if kind not in KINDS:
            raise unknown("kind of shield", kind, KINDS)
        for name in values:
            if kind not in _USERS.get(name, KINDS):
                raise InputError(f"{name} is a setting of {', '.join(_USERS[name])} shields, and not of {kind}.")
        return build(ShieldSettings, values, "setting of a shield")
