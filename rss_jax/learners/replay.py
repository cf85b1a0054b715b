"""SAC's memory of transitions: a ring on the device."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from rss_jax.kernels.backups import Payoff


class Experience(NamedTuple):
    """Features are raw, so that old rows meet today's statistics."""

    features: Array
    actions: Array  # the control, then the disturbance as a share of force_max
    payoff: Payoff
    terminal: Array
    terminal_value: Array
    reached: Array  # the features from before any reset


class Replay(NamedTuple):
    rows: Experience
    cursor: Array  # int32: where the next row goes
    filled: Array  # int32

    @staticmethod
    def empty(row: Any, capacity: int) -> Replay:
        rows = jax.tree.map(lambda x: jnp.zeros((capacity, *x.shape), x.dtype), row)
        return Replay(rows, jnp.int32(0), jnp.int32(0))

    def with_rows(self, new: Experience) -> Replay:
        """The oldest rows give way. There must be no more new ones than the ring holds."""
        count, capacity = len(new.terminal), len(self.rows.terminal)
        places = (self.cursor + jnp.arange(count)) % capacity
        rows = jax.tree.map(lambda ring, x: ring.at[places].set(x, unique_indices=True), self.rows, new)
        return Replay(rows, (self.cursor + count) % capacity, jnp.minimum(self.filled + count, capacity))

    def sample(self, key: Array, count: int) -> Experience:
        places = jax.random.randint(key, (count,), 0, self.filled)
        return jax.tree.map(lambda ring: ring[places], self.rows)
