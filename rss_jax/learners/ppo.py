"""PPO as pure functions. An iteration is collect, targets, update: for one player, or for both on one rollout."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from rss_jax.kernels.backups import Steps, lambda_returns
from rss_jax.learners.hyper import Hyper
from rss_jax.learners.league import Game
from rss_jax.learners.networks import Networks, Weights, log_probability
from rss_jax.learners.player import Log, Player, TrainState
from rss_jax.learners.policy import Draw
from rss_jax.learners.rollout import Guard, Move, Rollout, Worlds, collect
from rss_jax.learners.settings import PPOSettings
from rss_jax.tasks.batch import Batch

_RATE_STEP, _RATE_BOUNDS = 1.5, (1e-5, 1e-2)
_SHUFFLED_TOGETHER = 32  # neighbouring worlds at one step are independent, and far cheaper to move as a block


class Samples(NamedTuple):
    features: Array  # standardised
    action: Array
    log_probability: Array
    advantage: Array
    target: Array


class _Descent(NamedTuple):
    player: Player
    seen: Array  # minibatches
    stopped: Array
    kl: Array  # [minibatches of all epochs]
    value_loss: Array  # likewise


def returns(rollout: Rollout, value: Array, next_value: Array, settings: PPOSettings, hyper: Hyper) -> Array:
    """The critic's targets [steps, worlds]."""
    problem = settings.problem
    assert problem is not None

    def of_one_world(steps: Steps) -> Array:
        return lambda_returns(problem, steps, hyper.gamma, hyper.gae_lambda, nested=settings.returns == "nested")

    terminal, terminal_value = rollout.endings(settings, hyper)
    steps = Steps(rollout.payoff, value, next_value, rollout.outcome.done, terminal, terminal_value)
    return jax.vmap(of_one_world, 1, 1)(steps)


def loss(weights: Weights, networks: Networks, samples: Samples, hyper: Hyper) -> tuple[Array, tuple[Array, Array]]:
    """The clipped objective, with an estimate of the KL divergence and the critic's squared error."""
    noise = (samples.action - networks.mean_action(weights, samples.features)) * jnp.exp(-weights.log_std)
    log_ratio = log_probability(noise, weights.log_std) - samples.log_probability
    ratio = jnp.exp(log_ratio)
    advantage = (samples.advantage - samples.advantage.mean()) / (samples.advantage.std() + 1e-8)
    gain = jnp.minimum(ratio * advantage, jnp.clip(ratio, 1 - hyper.clip_range, 1 + hyper.clip_range) * advantage)
    value_loss = jnp.square(samples.target - networks.value(weights, samples.features)).mean()
    total = hyper.vf_coef * value_loss - gain.mean() - hyper.ent_coef * weights.log_std.sum()
    return total, ((ratio - 1 - log_ratio).mean(), value_loss)


def adapted_rate(rate: Array, kl: Array, desired: Array) -> Array:
    factor = jnp.where(kl > 2 * desired, 1 / _RATE_STEP, jnp.where((kl > 0) & (kl < desired / 2), _RATE_STEP, 1.0))
    return jnp.clip(rate * factor, *_RATE_BOUNDS)


def update(player: Player, samples: Samples, settings: PPOSettings, hyper: Hyper, key: Array) -> tuple[Player, Log]:
    """Every epoch of minibatch steps on samples [steps, worlds, ...]. Those that fill no minibatch sit an epoch out."""
    steps, worlds = samples.target.shape
    size = min(settings.batch_size, steps * worlds)
    block, per_epoch = math.gcd(size, worlds, _SHUFFLED_TOGETHER), steps * worlds // size
    blocks = jax.tree.map(lambda x: x.reshape(-1, block, *x.shape[2:]), samples)
    epoch_keys = jax.random.split(key, settings.n_epochs)
    shuffles = jax.vmap(lambda k: jax.random.permutation(k, len(blocks.target)))(epoch_keys)
    order = shuffles[:, : per_epoch * size // block].reshape(-1, size // block)

    def descend(d: _Descent) -> _Descent:
        policy, minibatch = d.player.policy, jax.tree.map(lambda x: jnp.concatenate(x[order[d.seen]]), blocks)
        gradient, (kl, error) = jax.grad(loss, has_aux=True)(policy.weights, policy.info.networks, minibatch, hyper)
        stop = kl > 1.5 * hyper.target_kl
        stepped = d.player.stepped(gradient, hyper, ~stop)
        return _Descent(stepped, d.seen + 1, stop, d.kl.at[d.seen].set(kl), d.value_loss.at[d.seen].set(error))

    blank = jnp.zeros(len(order))
    start = _Descent(player, jnp.int32(0), jnp.bool_(False), blank, blank)
    end = jax.lax.while_loop(lambda d: ~d.stopped & (d.seen < len(order)), descend, start)

    turn = jnp.arange(len(order))
    last_epoch = (turn < end.seen) & (turn >= (end.seen - 1) // per_epoch * per_epoch)
    kl = end.kl.mean(where=last_epoch)
    log = {"approx_kl": kl, "value_loss": end.value_loss.mean(where=last_epoch), "minibatches": end.seen - end.stopped}
    rate = adapted_rate(player.learning_rate, kl, hyper.desired_kl) if settings.adaptive_lr else player.learning_rate
    return end.player._replace(learning_rate=rate), log | end.player.log(hyper)


def learn_from(
    player: Player, rollout: Rollout, draws: Draw, settings: PPOSettings, hyper: Hyper, key: Array, sign: int = 1
) -> tuple[Player, Log]:
    """The player made these draws. With a sign of 1 it maximises the value, and with -1 it minimises it."""
    policy = player.policy
    value = jax.lax.map(policy.value, rollout.features)  # a step at a time, so that the activations stay in cache
    targets = returns(rollout, value, rollout.reached(value, policy.value), settings, hyper)
    samples = Samples(policy.normalizer(rollout.features), *draws, sign * (targets - value), targets)
    player, log = update(player, samples, settings, hyper, key)
    # The statistics move only now, so that the update saw the features that the rollout acted on.
    policy = player.policy.with_statistics_of(rollout.features, hyper.update_statistics)
    return player._replace(policy=policy), log | {"value": value.mean()}


def iterate(
    batch: Batch, settings: PPOSettings, game: Game | None, guard: Guard | None, state: TrainState, hyper: Hyper,
    attacker_hyper: Hyper,
) -> tuple[TrainState, Log, Array]:  # fmt: skip
    """One iteration. Also returns its diagnostics, and each world's tally."""
    key, rollout_key, control_key, attacker_key = jax.random.split(state.key, 4)

    def choose(worlds: Worlds, key: Array) -> tuple[Move, tuple[Draw, Draw | None]]:
        control_key, attacker_key = jax.random.split(key)
        control = state.player.policy.draw(worlds.features, control_key)
        direction, attack = game.directions(state, worlds, attacker_key) if game else (None, None)
        return Move(control.action, direction, hyper.force), (control, attack)

    worlds, rollout, tally = collect(batch, choose, state.worlds, rollout_key, settings.n_steps, hyper.progress, guard)
    player, log = learn_from(state.player, rollout, rollout.choices[0], settings, hyper, control_key)
    attacker, league = state.attacker, state.league
    if game and attacker and league:
        own = rollout.part(game.live, attacker.policy.info.networks.features)
        attacker, attacker_log = learn_from(
            attacker, own, rollout.choices[1], game.attacker_settings, attacker_hyper, attacker_key, sign=-1
        )
        league, league_log = game.scored(league, rollout)
        log |= league_log | {f"attacker_{name}": attacker_log[name] for name in ("approx_kl", "std", "value")}
    return TrainState(player, worlds, key, attacker, league), log, tally
