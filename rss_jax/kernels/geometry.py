"""Rotations, and how far simple shapes reach. Quaternions are (w, x, y, z)."""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike


def heading(quaternion: Array) -> Array:
    """The yaw of a body's x axis."""
    w, x, y, z = quaternion
    return jnp.arctan2(2 * (x * y + w * z), 1 - 2 * (y * y + z * z))


def turned(vector: Array, yaw: Array) -> Array:
    """A vector after a turn about the vertical."""
    (x, y, z), cos, sin = vector, jnp.cos(yaw), jnp.sin(yaw)
    return jnp.array([cos * x - sin * y, sin * x + cos * y, z])


def turned_quaternion(quaternion: Array, yaw: Array) -> Array:
    """An orientation after a turn about the vertical."""
    (w, x, y, z), cos, sin = quaternion, jnp.cos(yaw / 2), jnp.sin(yaw / 2)
    return jnp.array([cos * w - sin * z, cos * x - sin * y, cos * y + sin * x, cos * z + sin * w])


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
