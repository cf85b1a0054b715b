"""A small car that drives round two obstacles to a goal. Its figures are those of Robot Safety Sandbox's learners."""

import dataclasses
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rss_jax.kernels.geometry import turned, wrap_angle
from rss_jax.settings import NonNegative
from rss_jax.tasks.margins import above, all_of, compose
from rss_jax.tasks.registry import TaskSpec
from rss_jax.tasks.sampling import Draws
from rss_jax.tasks.small.flow import RECIPE, runge_kutta
from rss_jax.tasks.system import System, Term

MAX_SPEED, MAX_STEERING, GOAL_RADIUS = 2.0, 0.35, 0.4
OBSTACLES, GOAL = np.array([[1.0, 0.32, 0.28], [2.0, -0.40, 0.28]]), np.array([3.0, 0.0])
_WHEELBASE, _HALF_BODY, _MAX_RATE = 0.257, np.array([0.21, 0.095]), 2.0
_DISTURBANCE = np.array([0.05, 0.05, 0.3, 0.2, 0.2])  # the semi-axes of its ellipsoid, at a force of 1
_SPAWN_ROOM, _SPAWN_TRIES = 0.35, 8  # from an obstacle's rim


class World(NamedTuple):
    car: Array  # x, y, speed, heading, steering angle
    obstacles: Array  # [2, 3]: x, y, radius
    goal: Array  # [2]

    def from_car(self, point: Array) -> Array:
        return turned(jnp.append(point[:2] - self.car[:2], 0.0), -self.car[3])[:2]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Bicycle(System):
    """The actions are the acceleration and the rate of steering."""

    start: Literal["edge", "wide"] = "wide"
    jitter: NonNegative = 1.0  # a factor on how far the obstacles and the goal move between episodes
    force_max: NonNegative = 1.0

    action_size, disturbance_size, period = 2, 5, 0.05
    terms = (
        Term("car", lambda w: jnp.array([w.car[2], jnp.sin(w.car[3]), jnp.cos(w.car[3]), w.car[4]])),
        Term("goal", lambda w: w.from_car(w.goal), "perception"),
        Term("obstacles", lambda w: jnp.array([jnp.append(w.from_car(o), o[2]) for o in w.obstacles]), "perception"),
    )

    def rate(self, x: Array, action: Array, disturbance: Array) -> Array:
        (_, _, speed, heading, steering), (push, steer) = x, _MAX_RATE * action
        turn = speed * jnp.tan(steering) / _WHEELBASE
        return jnp.array([speed * jnp.cos(heading), speed * jnp.sin(heading), push, turn, steer]) + (
            _DISTURBANCE * disturbance
        )

    def step(self, world: World, action: Array, disturbance: Array, key: Array) -> World:
        x, y, speed, heading, steering = runge_kutta(
            lambda x: self.rate(x, action, disturbance), world.car, self.period
        )
        speed, steering = jnp.clip(speed, 0, MAX_SPEED), jnp.clip(steering, -MAX_STEERING, MAX_STEERING)
        return world._replace(car=jnp.array([x, y, speed, wrap_angle(heading), steering]))

    def spawn(self, key: Array, level: Array) -> World:
        draws = Draws(key)
        obstacles = OBSTACLES + self.jitter * draws.between(
            np.array([-0.3, -0.35, -0.05]), np.array([0.3, 0.35, 0.08]), 2, 3
        )
        goal = GOAL + self.jitter * draws.around_zero(np.array([0.25, 0.5]))
        position, heading = draws.around_zero(np.array([0.15, 0.3])), draws.around_zero(0.35)
        if self.start == "wide":
            tries = draws.between(np.array([-0.2, -1.1]), np.array([1.3, 1.1]), _SPAWN_TRIES, 2)
            room = (jnp.linalg.norm(tries[:, None] - obstacles[:, :2], axis=-1) - obstacles[:, 2]).min(1)
            position = tries[jnp.argmax(jnp.minimum(room, _SPAWN_ROOM))]  # the first that has room, or else the best
            heading = jnp.arctan2(*(goal - position)[::-1]) + draws.around_zero(0.5)
        car = jnp.array([*position, draws.between(0.0, 0.4), heading, draws.around_zero(0.1)])
        return World(car, jnp.asarray(obstacles), jnp.asarray(goal))


def clear_of_obstacles(world: World) -> Array:
    def gap(obstacle: Array) -> Array:
        beyond = jnp.abs(world.from_car(obstacle)) - _HALF_BODY
        return jnp.linalg.norm(jnp.maximum(beyond, 0.0)) + jnp.minimum(beyond.max(), 0.0) - obstacle[2]

    return all_of(above(jax.vmap(gap)(world.obstacles), 0.0, scale=0.5))


def in_the_goal(world: World) -> Array:
    inside = GOAL_RADIUS - jnp.linalg.norm(world.car[:2] - world.goal)
    return jnp.maximum(jnp.where(inside > 0, 0.3 * inside / GOAL_RADIUS, inside / 4), -1.0)


_RECIPE = RECIPE | {
    "gamma_schedule": "off",  # as γ nears 1 a detour costs nothing, and the car stops heading for the goal
    "init_std": 0.6, "min_std": 0.2, "std_anneal_frac": 0.9,
    "ppo": RECIPE["ppo"] | {"steps": 2.5e7},
    "sac": RECIPE["sac"] | {"steps": 5e6, "net": (96, 96), "gamma": 0.98, "failure_value": -1},
}  # fmt: skip

SPECS = {
    "bicycle5d": TaskSpec(
        "bicycle5d",
        Bicycle,
        compose(clear_of_obstacles, in_the_goal),
        "Drive round two obstacles to a goal.",
        episode_steps=300,
        end_criterion="reach-avoid",
        supports_adversary=True,
        recipe=_RECIPE,
    )
}
