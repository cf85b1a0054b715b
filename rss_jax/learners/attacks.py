"""Attacks that do not learn. Each gives a direction for every world, in the axes of `System.aim`."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rss_jax.learners.policy import Policy
from rss_jax.learners.rollout import Worlds

_STEADY = 2**30
_HALF_PERIODS = 2, 4, 6, 8, 11, 16, 25, 50  # control steps
_RANDOM_HOLDS = 1, 5, 25
_CALM_SHARE, _RANDOM_SHARE, _LONGEST_HOLD = 0.4, 0.2, 200  # of the scripts that are drawn for training


def _unit(x: Array) -> Array:
    return x / jnp.maximum(jnp.linalg.norm(x, axis=-1, keepdims=True), 1e-9)


def _episode_key(episode: Array, turn: Array | int) -> Array:
    return jax.random.fold_in(jnp.stack([episode, jnp.uint32(turn)]), 0)


class Scripts(NamedTuple):
    """One script for each world, or one for all: a direction that is reversed, or drawn anew, every so many steps."""

    direction: Array  # [worlds, size]
    hold: Array  # int32[worlds]
    random: Array  # bool[worlds]

    def directions(self, worlds: Worlds, key: Array | None = None) -> Array:
        def one(script: Scripts, steps: Array, episode: Array) -> Array:
            turn = steps // script.hold
            drawn = _unit(jax.random.normal(_episode_key(episode, turn + 1), script.direction.shape))
            return jnp.where(script.random, drawn, script.direction * (1 - 2 * (turn % 2)))

        each = jax.tree.map(lambda x: jnp.broadcast_to(x, (len(worlds.episode), *x.shape[1:])), self)
        return jax.vmap(one)(each, worlds.state.steps, worlds.episode)

    def take(self, indices: np.ndarray) -> Scripts:
        return Scripts._make(np.asarray(x)[indices] for x in self)


def drawn_scripts(episodes: Array, size: int) -> Scripts:
    """For training: a script for each episode, from a continuum, so that none is one of the catalogue's."""

    def one(episode: Array) -> Scripts:
        draws = jax.random.normal(_episode_key(episode, 0), (size + 2,))
        kind, length = jax.scipy.special.ndtr(draws[:2])
        hold = (2 * (_LONGEST_HOLD / 2) ** length).astype(jnp.int32)
        return Scripts(_unit(draws[2:]) * (kind > _CALM_SHARE), hold, kind > 1 - _RANDOM_SHARE)

    return jax.vmap(one)(episodes)


def random_script(size: int) -> Scripts:
    """A new direction at every step."""
    return Scripts(jnp.zeros((1, size)), jnp.ones(1, jnp.int32), jnp.ones(1, bool))


def _pulls(size: int) -> np.ndarray:
    axes = np.eye(size)
    if size != 3:
        return np.concatenate([axes, -axes])
    compass = [(math.cos(turn), math.sin(turn)) for turn in np.arange(8) * math.pi / 4]
    # Level, and lifting as well, which tips a body over more easily.
    pulls = [[*np.multiply(xy, math.cos(up)), math.sin(up)] for up in (0, math.pi / 6) for xy in compass]
    return np.array([*pulls, axes[2], -axes[2]])


def catalogue(size: int) -> tuple[list[str], Scripts]:
    """Steady pulls, square waves along each axis and random forces, with their names."""
    axes, pulls = np.eye(size), _pulls(size)

    def text(direction: np.ndarray) -> str:
        return "(" + ", ".join(f"{x:g}" for x in direction.round(2) + 0.0) + ")"

    entries = {f"steady pull {text(pull)}": (pull, _STEADY, False) for pull in pulls}
    for hold in _HALF_PERIODS:
        entries |= {f"square wave {text(axis)} of {2 * hold} steps": (axis, hold, False) for axis in axes}
    entries |= {f"random, new every {hold} steps": (axes[0], hold, True) for hold in _RANDOM_HOLDS}
    columns = zip(zip(*entries.values(), strict=True), (np.float32, np.int32, bool), strict=True)
    return list(entries), Scripts._make(np.array(column, dtype) for column, dtype in columns)


class Attackers(NamedTuple):
    """Frozen attackers. Each plays its own run of neighbouring worlds, so that no weights are gathered."""

    policies: Policy  # every leaf has a leading axis of attackers

    @staticmethod
    def of(*policies: Policy) -> Attackers:
        return Attackers(jax.tree.map(lambda *leaves: jnp.stack(leaves), *policies))

    @property
    def size(self) -> int:
        return len(self.policies.weights.log_std)

    def seats(self, worlds: int) -> np.ndarray:
        """Which attacker plays each world."""
        return np.arange(worlds) // -(-worlds // self.size)

    def directions(self, worlds: Worlds, key: Array | None = None) -> Array:
        """Their mean actions or, given a key, samples."""
        seen = worlds.features[:, -self.policies.info.networks.features :]
        seated = jnp.pad(seen, ((0, -len(seen) % self.size), (0, 0))).reshape(self.size, -1, seen.shape[1])
        keys = None if key is None else jax.random.split(key, self.size)
        return jnp.concatenate(jax.vmap(Policy.draw)(self.policies, seated, keys).action)[: len(seen)]

    def beside_pulls(self, worlds: Worlds, groups: int) -> Array:
        """For equal groups of neighbouring worlds: they play the first half, and each other group has a steady pull.

        An attacker learns one way to win. The pulls cover the directions that it has given up.
        """
        pulls, each, pulled = _pulls(self.policies.info.networks.actions), len(worlds.episode) // groups, groups // 2
        learnt = self.directions(worlds._replace(features=worlds.features[: (groups - pulled) * each]))
        spread = pulls[np.arange(pulled) * len(pulls) // max(pulled, 1)]
        return jnp.concatenate([learnt, jnp.repeat(jnp.float32(spread), each, 0)])


Attack = Scripts | Attackers
