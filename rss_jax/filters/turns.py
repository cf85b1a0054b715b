"""A controller that hands control back and forth at random, so that a fallback is met where it would take over."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import Partial

from rss_jax.filters.actors import Viewer
from rss_jax.filters.shield import Actor
from rss_jax.learners.controller import Controller, as_tree
from rss_jax.tasks.task import State

_SPELLS = 100.0, 60.0  # the longest turns, in steps, of the nominal controller and of the fallback
_WILD_SHARE, _JITTER = 0.5, 0.3  # of the nominal's turns that have an offset; and the largest noise on any of its steps
_TURN_STREAM = 0x7A2


class Turn(NamedTuple):
    nominal: Array  # bool: whose it is
    steps_left: Array
    blend: Array  # from the fallback's action, at 0, to the nominal's
    offset: Array  # [actions], held for the whole turn
    departure: Array  # [actions]: of the last action from the fallback's


def taking_turns(fallback: Viewer, nominal: Actor, wildness: float) -> Controller:
    """With `wildness`, the nominal controller is also driven off course, to find the boundary of the safe set."""
    return Controller(Partial(_take_turn, fallback, as_tree(nominal), wildness), Partial(_first_turn, fallback))


def _first_turn(fallback: Viewer, state: State) -> Turn:
    zeros, actions = jnp.zeros(len(state.steps)), jnp.zeros((len(state.steps), fallback.action_size))
    return Turn(state.key[:, 0] % 2 == 0, zeros, zeros, actions, actions)


def _take_turn(
    fallback: Viewer, nominal: Actor, wildness: Array, turn: Turn, state: State, observation: Array
) -> tuple[Array, Turn]:
    safe, due = fallback(observation), turn.steps_left < 1
    draws_key, noise_key = jax.random.split(jax.random.fold_in(state.key[0], _TURN_STREAM))
    length, blend, wild, size, jitter = jax.random.uniform(draws_key, (5, len(safe)))
    noise, ours = jax.random.uniform(noise_key, safe.shape, minval=-1.0), turn.nominal ^ due
    offset = ((wild < _WILD_SHARE) * size**2)[:, None] * noise[::-1]
    new = Turn(ours, jnp.where(ours, *_SPELLS) ** jnp.sqrt(length), jnp.minimum(3 * blend, 1.0), offset, turn.departure)
    turn = jax.tree.map(lambda a, b: jax.vmap(jnp.where)(due, a, b), new, turn)
    proposed = jnp.clip(jnp.nan_to_num(nominal(observation)), -1, 1)
    explored = safe + turn.blend[:, None] * (proposed - safe)
    explored += wildness * (turn.offset + (_JITTER * jitter**2)[:, None] * noise)
    action = jnp.where(ours[:, None], jnp.clip(explored, -1, 1), safe)
    return action, turn._replace(steps_left=turn.steps_left - 1, departure=action - safe)
