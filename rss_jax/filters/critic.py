"""The avoid value of a frozen fallback, fitted where it would take over from a nominal controller.

Q(o, u) is the value of taking u for one step, and then leaving control to the fallback, under attack. One network
reads the observation and u less the fallback's action, so V(o) = Q(o, fallback) holds exactly.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from flax import struct
from jax import Array

from rss_jax.filters.actors import Viewer
from rss_jax.filters.shield import Actor
from rss_jax.filters.turns import Turn, taking_turns
from rss_jax.kernels.backups import Payoff, Steps, lambda_returns
from rss_jax.learners import rollout
from rss_jax.learners.attacks import Attackers
from rss_jax.learners.controller import Controller
from rss_jax.learners.networks import Perceptron
from rss_jax.learners.normalizer import Normalizer
from rss_jax.tasks.batch import Batch

_NETWORK = Perceptron((128, 128), 1, "relu")
_WORLDS, _STEPS, _MINIBATCH, _HORIZON = 1024, 32, 1024, 250
_GAMMA, _LAMBDA, _RATE = 0.99, 0.7, 2e-3
_ATTACK_GROUPS = 64
_FIT_STREAM = 0xF17

# A larger g counts as no safer. Or the value would mostly rank harmless margins, and hide small chances of failure.
AMPLE_MARGIN = 0.3


class Critic(struct.PyTreeNode):
    """It sees only what the fallback sees."""

    fallback: Viewer
    weights: Any

    @staticmethod
    def new(fallback: Viewer, key: Array) -> Critic:
        networks = fallback.policy.info.networks
        normalizer = Normalizer.identity(networks.actor_inputs)
        layers = _NETWORK.init(key, jnp.zeros(networks.actor_inputs + networks.actions))["params"]
        return Critic(fallback, {"layers": layers, "normalizer": normalizer})

    def __call__(self, observation: Array, action: Array) -> Array:
        return self.of_offset(observation, action - self.fallback(observation))

    def value(self, observation: Array) -> Array:
        return self.of_offset(observation, jnp.zeros((*observation.shape[:-1], self.fallback.action_size)))

    def of_offset(self, observation: Array, offset: Array) -> Array:
        inputs = jnp.concatenate([self.weights["normalizer"](self.fallback.seen(observation)), 2 * offset], -1)
        return jnp.asarray(_NETWORK.apply({"params": self.weights["layers"]}, inputs))[..., 0]


def fit_critic(
    batch: Batch, fallback: Viewer, nominal: Actor, attackers: Attackers | None, force: float, steps: int, seed: int,
    report: Callable[[int], None] = lambda _: None,
) -> Critic:  # fmt: skip
    batch, iterations = batch.shortened(_HORIZON), -(-steps // (_WORLDS * _STEPS))
    task, updates = batch.task, _WORLDS * _STEPS // _MINIBATCH
    optimizer = optax.adam(optax.linear_schedule(_RATE, _RATE / 20, iterations * updates))
    size = sum(task.observation_layout.values())

    @jax.jit
    def start(driver: Controller, fallback: Viewer, key: Array) -> tuple:
        critic_key, spawn_key, time_key, key = jax.random.split(key, 4)
        worlds = rollout.staggered(batch, driver.seated(rollout.spawn(batch, _WORLDS, spawn_key)), time_key)
        critic = Critic.new(fallback, critic_key)
        return critic, optimizer.init(critic.weights["layers"]), worlds, key

    def targets(critic: Critic, played: rollout.Rollout) -> Array:
        def value(features: Array) -> Array:
            return critic.value(features[..., :size])

        now, outcome = jax.lax.map(value, played.features), played.outcome
        g = jnp.minimum(played.payoff.g, AMPLE_MARGIN)
        # A return follows only the fallback's steps, and is closed with V wherever the other takes over.
        cut = outcome.done | jnp.roll(played.choices.nominal, -1, 0)
        last = jnp.where(g < 0, -task.spec.margin_fn.clamp, g)
        steps = Steps(Payoff(g), now, played.reached(now, value), cut, (g < 0) | outcome.done & ~outcome.timeout, last)
        return jax.vmap(lambda steps: lambda_returns("avoid", steps, _GAMMA, _LAMBDA), 1, 1)(steps)

    @jax.jit
    def iterate(state: tuple, driver: Controller, attackers: Attackers | None, force: Array) -> tuple:
        critic, moments, worlds, key = state
        key, rollout_key, order_key = jax.random.split(key, 3)

        def choose(worlds: rollout.Worlds, key: Array) -> tuple[rollout.Move, Turn]:
            action, turn = driver.step(worlds, task)
            direction = attackers.beside_pulls(worlds, _ATTACK_GROUPS) if attackers else None
            return rollout.Move(action, direction, force, turn), turn

        worlds, played, _ = rollout.collect(batch, choose, worlds, rollout_key, _STEPS, 1.0)
        seen = played.features[..., :size]
        normalizer = critic.weights["normalizer"].updated(critic.fallback.seen(seen[-1]))

        def fitted(layers: Any) -> Critic:
            return critic.replace(weights={"layers": layers, "normalizer": normalizer})

        def descend(carry: tuple, rows: tuple) -> tuple[tuple, None]:
            layers, moments = carry
            gradient = jax.grad(lambda w: jnp.square(fitted(w).of_offset(*rows[:2]) - rows[2]).mean())(layers)
            change, moments = optimizer.update(gradient, moments)
            return (optax.apply_updates(layers, change), moments), None

        order = jax.random.permutation(order_key, _WORLDS * _STEPS).reshape(updates, -1)
        rows = tuple(jnp.concatenate(x)[order] for x in (seen, played.choices.departure, targets(critic, played)))
        (layers, moments), _ = jax.lax.scan(descend, (critic.weights["layers"], moments), rows)
        return fitted(layers), moments, worlds, key

    driver = Controller.of(taking_turns(fallback, nominal, wildness=1.0), task)
    state = start(driver, fallback, jnp.array([_FIT_STREAM, seed], jnp.uint32))
    for done in range(1, iterations + 1):
        state = jax.block_until_ready(iterate(state, driver, attackers, jnp.float32(force)))
        report(done * _WORLDS * _STEPS)
    return state[0]
