"""Tiny tasks whose values are known. `python -m toys train ...` is the command line with them registered."""

import dataclasses
import sys

import jax
import jax.numpy as jnp
import numpy as np

import rss_jax
from rss_jax import System, TaskSpec, Term, compose


@dataclasses.dataclass(frozen=True)
class Line(System):
    """A point that moves along a line at `drift + speed * action`, and starts between `low` and `high`."""

    drift: float = 0.0
    speed: float = 0.1
    low: float = -0.5
    high: float = 0.5
    broken_above: float = 1e9
    force_max: float = 0.02

    action_size = disturbance_size = 1
    period = 0.1
    terms = (Term("position", lambda x: x), Term("square", lambda x: x * x, "simulation"))

    def spawn(self, key, level):
        return level * jax.random.uniform(key, minval=self.low, maxval=self.high)

    def step(self, x, action, disturbance, key):
        return jnp.where(x > self.broken_above, jnp.nan, x + self.drift + self.speed * action[0] + disturbance[0])


class SlowLine(Line):
    robot, period = "Line", 0.2


class GearedLine(Line):
    robot, action_map = "Line", (2.0,)


def outwards(observation):
    return jnp.where(observation > 0, 1.0, -1.0)


def between_walls(x):
    return 1 - jnp.abs(x)


def near_goal(x):
    return 0.15 - jnp.abs(x - 0.7)


SPECS = [
    TaskSpec("toy_slow", SlowLine, compose(between_walls)),
    TaskSpec("toy_geared", GearedLine, compose(between_walls)),
    TaskSpec("toy_avoid", Line, compose(between_walls), kwargs={"drift": 0.05}, episode_steps=50),
    TaskSpec("toy_reach", Line, compose(between_walls, near_goal), episode_steps=50, supports_adversary=True),
    TaskSpec(
        "toy_reward", Line, compose(between_walls), episode_steps=50, reward_fn=lambda x: 1 - jnp.abs(x + 0.3),
        curriculum=lambda _, progress: progress,
    ),
]  # fmt: skip
QUICK = {"net": (16, 16), "n_steps": 16, "batch_size": 256, "learning_rate": 3e-3, "final_lr_factor": 1.0}


def assert_trees_equal(a, b):
    assert jax.tree.structure(a) == jax.tree.structure(b)
    for x, y in zip(jax.tree.leaves(a), jax.tree.leaves(b), strict=True):
        np.testing.assert_array_equal(x, y)


if __name__ == "__main__":
    from rss_jax.__main__ import main

    for spec in SPECS:
        rss_jax.register(spec)
    sys.exit(main())
