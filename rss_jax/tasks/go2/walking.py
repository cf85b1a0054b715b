"""The walker's dense reward. But for the two commented terms, it follows Robot Safety Sandbox."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from rss_jax.tasks.go2.commands import is_moving
from rss_jax.tasks.go2.model import DEFAULT_ANGLES, SOFT_HIGH, SOFT_LOW
from rss_jax.tasks.go2.system import Go2
from rss_jax.tasks.go2.view import View

FAILURE_REWARD = -4.0

_TROT_OFFSETS, _STANCE_SHARE = np.array([0.0, 0.5, 0.5, 0.0]), 0.56
_STANDING_WIDTHS, _WALKING_WIDTHS = np.tile(np.array([[0.05, 0.1, 0.15], [0.15, 0.35, 0.5]]), 4)
_SWING_HEIGHT = 0.078  # m, of the sole


def _squared(x: Array) -> Array:
    return jnp.sum(x * x)


def trot_match(view: View) -> Array:
    """The share of feet that touch the floor exactly when a trot would have them do so."""
    phase = view.world.phase + _TROT_OFFSETS
    return jnp.mean((phase - jnp.floor(phase) < _STANCE_SHARE) == (view.foot_height < 0))


def walking_reward(view: View) -> Array:
    world, command, moving = view.world, view.command, is_moving(view.command)
    velocity, spin, angles = view.velocity, view.angular_velocity, view.joint_offset + DEFAULT_ANGLES
    touching, foot_speed = view.foot_height < 0, jnp.linalg.norm(view.foot_velocity[:, :2], axis=1)
    landed = touching & (world.previous_foot_height > 0)
    widths = jnp.where(moving, _WALKING_WIDTHS, _STANDING_WIDTHS)
    weighted_terms = {
        "linear tracking": (1.0, jnp.exp(-(_squared(command[:2] - velocity[:2]) + 2 * velocity[2] ** 2) / 0.25)),
        # The bell above is flat a metre a second away from the command, so that alone it teaches a trot on the spot.
        "velocity error": (-1.5, jnp.linalg.norm(command[:2] - velocity[:2])),
        "yaw tracking": (1.0, jnp.exp(-((command[2] - spin[2]) ** 2 + 0.05 * _squared(spin[:2])) / 0.5)),
        "posture": (1.0, jnp.exp(-jnp.mean((view.joint_offset / widths) ** 2))),
        "trot": (0.5, moving * trot_match(view)),
        "tilt": (-1.0, _squared(view.gravity[:2])),
        "roll and pitch rate": (-0.05, _squared((view.rotation * spin).sum(1)[:2])),
        "angular momentum": (-0.025, _squared(view.angular_momentum)),
        "foot clearance": (-1.0, moving * jnp.sum(jnp.abs(view.foot_height - _SWING_HEIGHT) * foot_speed)),
        "foot slip": (-0.25, moving * jnp.sum(touching * foot_speed**2)),
        # The speed of a landing stands in for its force, so that the reward needs nothing from the solver.
        "touchdown": (-0.1, moving * jnp.sum(landed * jnp.maximum(world.previous_foot_sink, 0.0))),
        "stand still": (-1.0, ~moving * _squared(view.joint_offset)),
        "action rate": (-0.45, _squared(world.action - world.previous_action)),
        "joint acceleration": (-2.5e-7, _squared(world.sim.qacc[6:])),
        "joint limits": (-10.0, jnp.sum(jnp.abs(angles - jnp.clip(angles, SOFT_LOW, SOFT_HIGH)))),
    }
    return Go2.period * jnp.sum(jnp.array([weight * term for weight, term in weighted_terms.values()]))
