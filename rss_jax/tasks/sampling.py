"""Random draws for spawns and randomisation."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from rss_jax.errors import InputError

Range = float | tuple[float, float]  # a fixed value, or the bounds of a uniform draw


def check_range(name: str, value: Range, lowest: float, highest: float) -> None:
    low, high = np.broadcast_to(value, 2)
    if not lowest <= low <= high <= highest:
        raise InputError(
            f"{name} cannot be {value}: give a number, or a rising pair [low, high], from {lowest} to {highest}."
        )


class Draws:
    """Independent draws from one key, in the order in which they are traced."""

    def __init__(self, key: Array) -> None:
        self._key, self._count = key, 0

    def key(self) -> Array:
        self._count += 1
        return jax.random.fold_in(self._key, self._count)

    def between(self, low: ArrayLike, high: ArrayLike, *shape: int) -> Array:
        size = np.broadcast_shapes(np.shape(low), np.shape(high), shape)
        return jnp.subtract(high, low) * jax.random.uniform(self.key(), size) + low

    def within(self, bounds: Range, *shape: int) -> Array:
        return self.between(*np.broadcast_to(bounds, 2), *shape)

    def around_zero(self, radius: ArrayLike, *shape: int) -> Array:
        return self.between(jnp.negative(radius), radius, *shape)

    def chance(self, probability: float) -> Array:
        return self.between(0.0, 1.0) < probability
