"""PPO as pure functions. An iteration is collect, targets, update."""

import dataclasses
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from rss_jax.learners.hyper import Hyper
from rss_jax.learners.networks import Networks, Weights, log_probability
from rss_jax.learners.policy import Policy, PolicyInfo, new_policy
from rss_jax.learners.rollout import Rollout, Worlds, collect, features, returns
from rss_jax.learners.settings import PPOSettings
from rss_jax.tasks.batch import Batch

_ADAM = optax.scale_by_adam(eps=1e-5)
_RATE_STEP, _RATE_BOUNDS = 1.5, (1e-5, 1e-2)
_SHUFFLED_TOGETHER = 32  # neighbouring worlds at one step are independent, and far cheaper to move as a block
_STATISTICS_STRIDE = 4  # consecutive steps are too alike to tell the normaliser more

Log = dict[str, Array]


class Player(NamedTuple):
    policy: Policy
    optimizer: optax.OptState
    learning_rate: Array


class TrainState(NamedTuple):
    player: Player
    worlds: Worlds
    key: Array  # uint32[2]


class Samples(NamedTuple):
    features: Array  # standardised
    action: Array
    log_probability: Array
    advantage: Array
    target: Array


class _Descent(NamedTuple):
    weights: Weights
    optimizer: optax.OptState
    seen: Array  # minibatches seen
    stopped: Array
    kl: Array  # [minibatches of all epochs]
    value_loss: Array  # likewise


def new_player(info: PolicyInfo, settings: PPOSettings, key: Array) -> Player:
    policy = new_policy(info, key, min(max(settings.init_std, settings.min_std), settings.max_std))
    return Player(policy, _ADAM.init(policy.weights), jnp.float32(settings.learning_rate))


def new_worlds(batch: Batch, count: int, key: Array) -> Worlds:
    """At the curriculum's first level, and at staggered times, so that time limits do not all fall together."""
    spawn_key, time_key = jax.random.split(key)
    state, observation = batch.reset(jax.random.split(spawn_key, count), 0.0 if batch.task.spec.curriculum else 1.0)
    steps = jax.random.randint(time_key, (count,), 0, batch.task.episode_steps)
    return Worlds(state._replace(steps=steps), features(observation))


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


def _clipped(gradient: Weights, limit: Array) -> Weights:
    """Each network has its own limit, so that a critic's large error does not shrink the actor's step."""
    clip = optax.clip_by_global_norm(limit)
    parts = (gradient.actor, gradient.log_std), gradient.critic
    (actor, log_std), critic = (clip.update(part, optax.EmptyState())[0] for part in parts)
    return Weights(actor, log_std, critic)


def adapted_rate(rate: Array, kl: Array, desired: Array) -> Array:
    factor = jnp.where(kl > 2 * desired, 1 / _RATE_STEP, jnp.where((kl > 0) & (kl < desired / 2), _RATE_STEP, 1.0))
    return jnp.clip(rate * factor, *_RATE_BOUNDS)


def update(player: Player, samples: Samples, settings: PPOSettings, hyper: Hyper, key: Array) -> tuple[Player, Log]:
    """Every epoch of minibatch steps on samples [steps, worlds, ...]. Those that fill no minibatch sit an epoch out."""
    steps, worlds = samples.target.shape
    size = min(settings.batch_size, steps * worlds)
    block, per_epoch = math.gcd(size, worlds, _SHUFFLED_TOGETHER), steps * worlds // size
    blocks = jax.tree.map(lambda x: x.reshape(-1, block, *x.shape[2:]), samples)
    shuffles = jax.vmap(lambda k: jax.random.permutation(k, len(blocks.target)))(
        jax.random.split(key, settings.n_epochs)
    )
    order = shuffles[:, : per_epoch * size // block].reshape(-1, size // block)

    def descend(d: _Descent) -> _Descent:
        minibatch = jax.tree.map(lambda x: x[order[d.seen]].reshape(size, *x.shape[2:]), blocks)
        gradient, (kl, value_loss) = jax.grad(loss, has_aux=True)(
            d.weights, player.policy.info.networks, minibatch, hyper
        )
        direction, optimizer = _ADAM.update(_clipped(gradient, hyper.max_grad_norm), d.optimizer)
        weights = optax.tree.add_scale(d.weights, -player.learning_rate * hyper.lr_factor, direction)
        weights = weights._replace(log_std=jnp.clip(weights.log_std, jnp.log(hyper.min_std), jnp.log(hyper.max_std)))
        stop = (kl > 1.5 * hyper.target_kl) | ~jnp.isfinite(optax.tree.norm(gradient))
        weights, optimizer = optax.tree.where(stop, (d.weights, d.optimizer), (weights, optimizer))
        return _Descent(
            weights, optimizer, d.seen + 1, stop, d.kl.at[d.seen].set(kl), d.value_loss.at[d.seen].set(value_loss)
        )

    blank = jnp.zeros(len(order))
    start = _Descent(player.policy.weights, player.optimizer, jnp.int32(0), jnp.bool_(False), blank, blank)
    end = jax.lax.while_loop(lambda d: ~d.stopped & (d.seen < len(order)), descend, start)

    turn = jnp.arange(len(order))
    last_epoch = (turn < end.seen) & (turn >= (end.seen - 1) // per_epoch * per_epoch)
    kl = end.kl.mean(where=last_epoch)
    log = {
        "approx_kl": kl,
        "value_loss": end.value_loss.mean(where=last_epoch),
        "minibatches": end.seen - end.stopped,
        "learning_rate": player.learning_rate * hyper.lr_factor,
        "std": jnp.exp(end.weights.log_std).mean(),
    }
    rate = adapted_rate(player.learning_rate, kl, hyper.desired_kl) if settings.adaptive_lr else player.learning_rate
    return Player(dataclasses.replace(player.policy, weights=end.weights), end.optimizer, rate), log


def learn_from(player: Player, rollout: Rollout, settings: PPOSettings, hyper: Hyper, key: Array) -> tuple[Player, Log]:
    normalizer, targets = player.policy.normalizer, returns(rollout, settings, hyper)
    samples = Samples(
        normalizer(rollout.features), rollout.action, rollout.log_probability, targets - rollout.value, targets
    )
    player, log = update(player, samples, settings, hyper, key)
    # The statistics move only now, so that the update saw the features that the rollout acted on.
    recent = rollout.features[::_STATISTICS_STRIDE].reshape(-1, len(normalizer.mean))
    policy = dataclasses.replace(player.policy, normalizer=normalizer.updated(recent, hyper.update_statistics > 0))
    return player._replace(policy=policy), log | {"gamma": hyper.gamma, "value": rollout.value.mean()}


def iterate(batch: Batch, settings: PPOSettings, state: TrainState, hyper: Hyper) -> tuple[TrainState, Log, Array]:
    """One iteration. Also returns its diagnostics, and the tally of its steps."""
    key, rollout_key, update_key = jax.random.split(state.key, 3)
    worlds, rollout, tally = collect(
        batch, state.player.policy, state.worlds, rollout_key, settings.n_steps, hyper.progress
    )
    player, log = learn_from(state.player, rollout, settings, hyper, update_key)
    return TrainState(player, worlds, key), log, tally
