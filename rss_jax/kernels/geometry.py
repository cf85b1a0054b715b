"""Rotations, and how far simple shapes reach. Quaternions are (w, x, y, z)."""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike


def yaw_quaternion(yaw: Array) -> Array:
    return jnp.array([jnp.cos(yaw / 2), 0.0, 0.0, jnp.sin(yaw / 2)])


def wrap_angle(angle: Array) -> Array:
    return angle - 2 * jnp.pi * jnp.floor(angle / (2 * jnp.pi) + 0.5)


def box_reach(half_extents: ArrayLike, direction: Array) -> Array:
    """How far a box extends from its centre along a unit direction, given in the box's axes."""
    return jnp.abs(direction) @ jnp.asarray(half_extents)


def cylinder_reach(radius: float, half_length: float, direction: Array) -> Array:
    """How far a cylinder about z extends from its centre along a unit direction, given in the cylinder's axes."""
    return half_length * jnp.abs(direction[2]) + radius * jnp.sqrt(direction[0] ** 2 + direction[1] ** 2)


def into_unit_ball(x: Array) -> Array:
    """The nearest point of the unit ball. Unlike x / |x|, it is continuous and leaves short vectors short."""
    return x / jnp.sqrt(jnp.maximum(x @ x, 1.0))
