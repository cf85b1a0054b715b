"""A cart between two walls. The state is (position, velocity), and the action is its acceleration."""

import dataclasses

import jax.numpy as jnp
from jax import Array

from rss_jax.settings import NonNegative
from rss_jax.tasks.margins import below, compose
from rss_jax.tasks.registry import TaskSpec
from rss_jax.tasks.small.flow import RECIPE, Flow
from rss_jax.tasks.system import Term


@dataclasses.dataclass(frozen=True, kw_only=True)
class DoubleIntegrator(Flow):
    force_max: NonNegative = 0.3  # an acceleration

    action_size = disturbance_size = 1
    period = 0.05
    spawn_radius = 1.0, 2.5  # which includes states that nothing can save
    terms = (Term("state", lambda x: x),)

    def rate(self, x: Array, action: Array, disturbance: Array) -> Array:
        return jnp.array([x[1], action[0] + disturbance[0]])


def between_the_walls(x: Array) -> Array:
    return below(jnp.abs(x[0]), 1.0, scale=0.5)


def on_the_mark(x: Array) -> Array:
    """At any speed, so that some states can reach the target and yet cannot be kept safe."""
    return below(jnp.abs(x[0] - 0.4), 0.25, scale=0.5)


SPECS = {
    "double_integrator": TaskSpec(
        "double_integrator",
        DoubleIntegrator,
        compose(between_the_walls, on_the_mark),
        "Bring a cart to a mark, and touch neither wall.",
        episode_steps=100,
        supports_adversary=True,
        # The mark can be 60 steps away, and a shorter view would call those states lost.
        recipe=RECIPE | {"sac": RECIPE["sac"] | {"gamma_end": 0.998}},
    )
}
