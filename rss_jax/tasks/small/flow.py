"""A system given by a differential equation."""

import abc
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from rss_jax.tasks.system import System


def runge_kutta(rate: Callable[[Array], Array], x: Array, period: float) -> Array:
    k1 = rate(x)
    k2 = rate(x + period / 2 * k1)
    k3 = rate(x + period / 2 * k2)
    return x + period / 6 * (k1 + 2 * k2 + 2 * k3 + rate(x + period * k3))


class Flow(System):
    """Its world is its state vector, which starts anywhere in a box about the origin."""

    @property
    @abc.abstractmethod
    def spawn_radius(self) -> tuple[float, ...]: ...

    @abc.abstractmethod
    def rate(self, x: Array, action: Array, disturbance: Array) -> Array:
        """Affine in the action and in the disturbance."""

    def spawn(self, key: Array, level: Array) -> Array:
        return jnp.array(self.spawn_radius) * jax.random.uniform(key, (len(self.spawn_radius),), minval=-1.0)

    def step(self, world: Array, action: Array, disturbance: Array, key: Array) -> Array:
        return runge_kutta(lambda x: self.rate(x, action, disturbance), world, self.period)


RECIPE: dict[str, Any] = {
    "net": (64, 64),
    "force_start": 1.0,
    "generations": 2,
    "ppo": {"steps": 6e6, "num_envs": 1024, "batch_size": 1024, "learning_rate": 2e-3, "min_std": 0.05},
    "sac": {"steps": 1.5e6, "num_envs": 128, "batch_size": 256, "failure_value": -0.5},
}
