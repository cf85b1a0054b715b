"""Velocity commands for the walker: (forward, leftward, yaw rate), in the body's axes."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from rss_jax.kernels.geometry import wrap_angle
from rss_jax.tasks.sampling import Draws

# The lowest and highest commands, at the first level of the curriculum and at the last.
_EASY = np.array([[-0.5, -0.5, -1.0], [1.0, 0.5, 1.0]])
_FULL = np.array([[-1.0, -1.0, -1.0], [2.0, 1.0, 1.0]])
_STAND_SHARE, _STEER_SHARE, _SECONDS = 0.05, 0.25, (3.0, 8.0)


class Command(NamedTuple):
    velocity: Array  # [3]
    steering: Array  # bool: the yaw rate is not velocity[2], but turns the robot towards `heading`
    heading: Array
    seconds_left: Array
    level: Array

    def at(self, yaw: Array) -> Array:
        turn = jnp.clip(0.5 * wrap_angle(self.heading - yaw), -1.0, 1.0)
        return self.velocity.at[2].set(jnp.where(self.steering, turn, self.velocity[2]))


def constant_command(velocity: ArrayLike) -> Command:
    zero = jnp.float32(0)
    return Command(jnp.asarray(velocity, jnp.float32), jnp.bool_(False), zero, jnp.float32(1e9), zero)


def draw_command(draws: Draws, level: Array) -> Command:
    moving = ~draws.chance(_STAND_SHARE)
    velocity = moving * draws.between(*(_EASY + level * (_FULL - _EASY)))
    steering = moving & draws.chance(_STEER_SHARE)
    return Command(velocity, steering, draws.around_zero(np.pi), draws.within(_SECONDS), level)


def is_moving(command: Array) -> Array:
    return jnp.linalg.norm(command[:2]) + jnp.abs(command[2]) > 0.1
