"""Gymnasium's pendulum, near the top. The state is (angle from upright, its rate)."""

import dataclasses
import math
from typing import Literal

import jax.numpy as jnp
from jax import Array

from rss_jax.settings import NonNegative
from rss_jax.tasks.margins import all_of, below, compose
from rss_jax.tasks.registry import TaskSpec
from rss_jax.tasks.small.flow import RECIPE, Flow
from rss_jax.tasks.system import Term

MAX_ANGLE, MAX_TORQUE = math.pi / 6, 2.0


@dataclasses.dataclass(frozen=True, kw_only=True)
class Pendulum(Flow):
    start: Literal["near", "anywhere"] = "near"  # anywhere includes states that nothing can save
    force_max: NonNegative = 0.3 * MAX_TORQUE  # N m, added to the motor's torque

    action_size = disturbance_size = 1
    period = 0.05
    terms = (Term("state", lambda x: x),)

    @property
    def spawn_radius(self) -> tuple[float, ...]:
        return (MAX_ANGLE / 2, 0.6) if self.start == "near" else (MAX_ANGLE, 4.0)

    def rate(self, x: Array, action: Array, disturbance: Array) -> Array:
        return jnp.array([x[1], 15 * jnp.sin(x[0]) + 3 * (MAX_TORQUE * action[0] + disturbance[0])])


def above_the_limit(x: Array) -> Array:
    return below(jnp.abs(x[0]), MAX_ANGLE, scale=MAX_ANGLE)


def balanced(x: Array) -> Array:
    return all_of(below(jnp.abs(x[0]), 0.15, scale=0.3), below(jnp.abs(x[1]), 1.0, scale=2.0))


SPECS = {
    "pendulum": TaskSpec(
        "pendulum",
        Pendulum,
        compose(above_the_limit, balanced),
        "Balance a pendulum, and never let it lean by 30 degrees.",
        episode_steps=200,
        supports_adversary=True,
        recipe=RECIPE,
    )
}
