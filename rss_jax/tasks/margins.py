"""Margins. Throughout the project g >= 0 is safe, l >= 0 is in the target, and a value V >= 0 is winning.

Divide each term by a distance that matters for it, so that the nearest boundary wins a min, not the largest unit.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

CLAMP = 3.0

MarginFn = Callable[[Any], Array]  # from a system's view of one world to a scalar


@dataclasses.dataclass(frozen=True)
class Margins:
    """A failure margin and, unless the task is only to avoid, a target margin."""

    g_fn: MarginFn
    l_fn: MarginFn | None = None
    clamp: float = CLAMP

    @property
    def has_target(self) -> bool:
        return self.l_fn is not None

    def __call__(self, view: Any) -> tuple[Array, Array | None]:
        return self._bounded(self.g_fn(view)), self._bounded(self.l_fn(view)) if self.l_fn else None

    def _bounded(self, margin: Array) -> Array:
        """NaN would pass a test of g < 0 as safe, so whatever is not finite counts as the worst."""
        margin = jnp.asarray(margin, jnp.float32).reshape(())
        return jnp.where(jnp.isfinite(margin), jnp.clip(margin, -self.clamp, self.clamp), -self.clamp)


def compose(g_fn: MarginFn, l_fn: MarginFn | None = None, clamp: float = CLAMP) -> Margins:
    """The margins of a task, each clipped to ±clamp. Without l_fn it is an avoid task."""
    return Margins(g_fn, l_fn, clamp)


def avoid_only(margins: Margins) -> Margins:
    return dataclasses.replace(margins, l_fn=None)


def all_of(*terms: ArrayLike) -> Array:
    """Not negative when every entry of every term is."""
    return functools.reduce(jnp.minimum, map(jnp.min, terms))


def any_of(*terms: ArrayLike) -> Array:
    """Not negative when some entry of some term is."""
    return functools.reduce(jnp.maximum, map(jnp.max, terms))


def above(x: ArrayLike, bound: ArrayLike, scale: float) -> Array:
    return jnp.subtract(x, bound) / scale


def below(x: ArrayLike, bound: ArrayLike, scale: float) -> Array:
    return jnp.subtract(bound, x) / scale


def inside_ball(point: ArrayLike, centre: ArrayLike, radius: ArrayLike, scale: float) -> Array:
    return below(jnp.linalg.norm(jnp.subtract(point, centre), axis=-1), radius, scale)


def outside_ball(point: ArrayLike, centre: ArrayLike, radius: ArrayLike, scale: float) -> Array:
    return -inside_ball(point, centre, radius, scale)


def tilt_within(uprightness: Array, degrees: float) -> Array:
    """1 when level and 0 at the limit. It uses the cosine of the tilt: the sine is small again upside down."""
    limit = jnp.cos(jnp.deg2rad(degrees))
    return (uprightness - limit) / (1 - limit)
