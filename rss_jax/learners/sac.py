"""SAC as pure functions, for one player or two, who share a pair of critics Q(s, u, d).

Entropy is in the actors' losses alone. In the target it would not be in the units of a margin, and would hide
failures. The target also takes the players' mean actions, so Q is the value of the policy as it is deployed.
"""

import dataclasses
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from rss_jax.kernels.backups import Payoff, backup
from rss_jax.kernels.geometry import into_unit_ball
from rss_jax.learners.hyper import Hyper
from rss_jax.learners.league import Game
from rss_jax.learners.networks import Weights
from rss_jax.learners.player import Log, Player, TrainState
from rss_jax.learners.policy import Draw, Policy
from rss_jax.learners.replay import Experience, Replay
from rss_jax.learners.rollout import Guard, Move, Worlds, collect
from rss_jax.learners.settings import SACSettings
from rss_jax.tasks.batch import Batch
from rss_jax.tasks.task import Task

_ALPHA_RATE = 2e-3  # in its logarithm, for an update that misses the entropy by one nat in each dimension
_TARGET_DENSITY = 1 + math.log(2 * math.pi) / 2  # for each dimension: an entropy of -1, without the Gaussian's constant


class Slow(NamedTuple):
    """What follows the players from behind."""

    critics: Any
    log_alpha: Array  # [players]


class Extra(NamedTuple):
    slow: Slow
    replay: Replay


def new_extra(task: Task, settings: SACSettings, state: TrainState) -> Extra:
    policy, zero = state.player.policy, jnp.float32(0)
    features, actions = jnp.zeros(policy.info.networks.features), jnp.zeros(policy.info.networks.q_inputs)
    payoff = Payoff(zero, zero if task.has_target else None, zero)
    row = Experience(features, actions, payoff, jnp.bool_(False), zero, features)
    log_alpha = jnp.full(2 if state.attacker else 1, jnp.log(settings.init_alpha), jnp.float32)
    return Extra(Slow(policy.weights.critic, log_alpha), Replay.empty(row, settings.buffer_size))


def _joint(action: Array, direction: Array | None, share: Array | float) -> Array:
    """The critics see the force itself, so that rows from earlier in the ramp stay true."""
    return action if direction is None else jnp.concatenate([action, share * jax.vmap(into_unit_ball)(direction)], -1)


def _attack(attacker: Policy, features: Array, key: Array | None) -> Draw:
    return attacker.draw(features[..., -attacker.info.networks.features :], key)


def value(policy: Policy, attacker: Policy | None, critics: Any, features: Array, share: Array | float) -> Array:
    """The lower of the critics, at the players' mean actions."""
    direction = _attack(attacker, features, None).action if attacker else None
    actions = _joint(policy.draw(features, None).action, direction, share)
    return policy.info.networks.q_values(critics, policy.normalizer(features), actions).min(0)


def targets(rows: Experience, next_value: Array, settings: SACSettings, hyper: Hyper) -> Array:
    assert settings.problem is not None
    return jnp.where(rows.terminal, rows.terminal_value, backup(settings.problem, rows.payoff, next_value, hyper.gamma))


def _losses(
    weights: list[Weights], players: list[Policy], slow: Slow, rows: Experience, target: Array, share: Array, key: Array
) -> tuple[Array, tuple[Array, Log]]:
    """One sum whose gradient serves all: the critics fit the target, and the actors play the critics as they are."""
    policy, *attacker = (dataclasses.replace(p, weights=w) for p, w in zip(players, weights, strict=True))
    networks, features = policy.info.networks, policy.normalizer(rows.features)
    q = networks.q_values(policy.weights.critic, features, rows.actions)
    error = jnp.square(q - target).mean()

    control_key, attacker_key = jax.random.split(key)
    draws = [policy.draw(rows.features, control_key), *(_attack(p, rows.features, attacker_key) for p in attacker)]
    # The attacker's action passes on its value but the opposite of its gradient, so one pass trains both actors.
    direction = 2 * jax.lax.stop_gradient(draws[1].action) - draws[1].action if attacker else None
    # Their mean, because the lower of the critics would flatter the attacker.
    played = networks.q_values(players[0].weights.critic, features, _joint(draws[0].action, direction, share)).mean()
    density = jnp.stack([draw.log_probability.mean() for draw in draws])
    excess = density / jnp.array([draw.action.shape[-1] for draw in draws]) - _TARGET_DENSITY
    total = error - played + jnp.exp(slow.log_alpha) @ density
    return total, (excess, {"value_loss": error, "value": q.mean()})


def iterate(
    batch: Batch, settings: SACSettings, game: Game | None, guard: Guard | None, state: TrainState, hyper: Hyper,
    attacker_hyper: Hyper,
) -> tuple[TrainState, Log, Array]:  # fmt: skip
    """One iteration: a rollout into the replay, then its share of updates. Also returns diagnostics and tallies."""
    key, rollout_key, update_key = jax.random.split(state.key, 3)
    slow, replay = state.extra
    share = hyper.force / (batch.task.system.force_max or 1.0)
    warm_after = min(settings.learning_starts, settings.buffer_size)

    def choose(worlds: Worlds, key: Array) -> tuple[Move, Array]:
        control_key, attacker_key = jax.random.split(key)
        action = state.player.policy.draw(worlds.features, control_key).action
        action = jnp.where(replay.filled < warm_after, jax.random.uniform(control_key, action.shape, minval=-1), action)
        direction = game.directions(state, worlds, attacker_key)[0] if game else None
        return Move(action, direction, hyper.force), _joint(action, direction, share)

    worlds, rollout, tally = collect(batch, choose, state.worlds, rollout_key, settings.n_steps, hyper.progress, guard)
    reached = rollout.reached(rollout.features, lambda features: features)
    new = Experience(rollout.features, rollout.choices, rollout.payoff, *rollout.endings(settings, hyper), reached)
    grown = replay.with_rows(jax.tree.map(jnp.concatenate, new))

    hypers, players = (hyper, attacker_hyper), []
    for player, own in zip(filter(None, (state.player, state.attacker)), hypers, strict=False):
        seen = rollout.features[..., -player.policy.info.networks.features :]
        players.append(player._replace(policy=player.policy.with_statistics_of(seen, own.update_statistics)))

    def update(carry: tuple[list[Player], Slow], key: Array) -> tuple[tuple[list[Player], Slow], Log]:
        (players, slow), (sample_key, action_key) = carry, jax.random.split(key)
        rows, policies = grown.sample(sample_key, settings.batch_size), [player.policy for player in players]
        next_value = value(policies[0], policies[1] if game else None, slow.critics, rows.reached, share)
        gradients, (excess, log) = jax.grad(_losses, has_aux=True)(
            [p.weights for p in policies], policies, slow, rows, targets(rows, next_value, settings, hyper), share,
            action_key,
        )  # fmt: skip
        warm = grown.filled >= warm_after
        players = [p.stepped(g, own, warm) for p, g, own in zip(players, gradients, hypers, strict=False)]
        log_alpha = slow.log_alpha + warm * _ALPHA_RATE * jnp.clip(jnp.nan_to_num(excess), -1, 1)
        critics = optax.incremental_update(players[0].policy.weights.critic, slow.critics, hyper.tau)
        return (players, Slow(critics, jnp.clip(log_alpha, jnp.log(hyper.min_alpha), 0.0))), log

    keys = jax.random.split(update_key, settings.n_steps * settings.gradient_steps)
    (players, slow), logs = jax.lax.scan(update, (players, slow), keys)
    log = jax.tree.map(jnp.mean, logs) | players[0].log(hyper) | {"alpha": jnp.exp(slow.log_alpha[0])}
    league = state.league
    if game and league:
        league, league_log = game.scored(league, rollout)
        log |= league_log
    return TrainState(players[0], worlds, key, players[1] if game else None, league, Extra(slow, grown)), log, tally
