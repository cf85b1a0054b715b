"""Collecting experience, and turning it into targets."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from rss_jax.kernels.backups import Payoff, Steps, lambda_returns, stopping_value
from rss_jax.learners.hyper import Hyper
from rss_jax.learners.networks import log_probability
from rss_jax.learners.policy import Policy
from rss_jax.learners.settings import PPOSettings
from rss_jax.tasks.batch import Batch, Observation
from rss_jax.tasks.task import Outcome, State


class Worlds(NamedTuple):
    state: State
    features: Array  # [worlds, size], raw: the actor's observation, then the privileged one


class Rollout(NamedTuple):
    """Arrays have leading axes [steps, worlds]."""

    features: Array  # raw
    action: Array  # as sampled, before the task clips it
    log_probability: Array
    value: Array
    next_value: Array  # of the state that was reached, also where the time limit then reset it
    payoff: Payoff
    outcome: Outcome


def features(observation: Observation) -> Array:
    return jnp.concatenate(observation, -1)


def collect(
    batch: Batch, policy: Policy, worlds: Worlds, key: Array, length: int, progress: Array
) -> tuple[Worlds, Rollout, Array]:
    """Plays `length` steps in every world. Also returns the sum of their tallies."""
    networks, weights, episode_steps = policy.info.networks, policy.weights, batch.task.episode_steps

    def value(raw: Array) -> Array:
        return networks.value(weights, policy.normalizer(raw))

    def step(carry: tuple[Worlds, Array, Array], inputs: tuple[Array, Array]) -> tuple[tuple, Rollout]:
        (state, raw), timed_out, tally = carry
        window, step_key = inputs
        mean = networks.mean_action(weights, policy.normalizer(raw))
        noise = jax.random.normal(step_key, mean.shape)
        action = mean + jnp.exp(weights.log_std) * noise
        state, reached = batch.step(state, action, progress=progress)
        final = jnp.where(reached.outcome.timeout[:, None], features(reached.final_observation), timed_out[window])
        payoff, now = Payoff(reached.g, reached.l, reached.reward), value(raw)
        record = Rollout(raw, action, log_probability(noise, weights.log_std), now, now, payoff, reached.outcome)
        return (
            Worlds(state, features(reached.observation)),
            timed_out.at[window].set(final),
            tally + reached.tally,
        ), record

    # A world times out at most once in any window of an episode's length, so one slot for each window holds every
    # observation that a reset would lose. That spares the critic a second pass over the whole rollout.
    windows = jnp.arange(length) // episode_steps
    slots = jnp.zeros((-(-length // episode_steps), *worlds.features.shape))
    start = worlds, slots, batch.tally.zeros(len(worlds.features))
    (worlds, slots, tally), rollout = jax.lax.scan(step, start, (windows, jax.random.split(key, length)))
    following = jnp.concatenate([rollout.value[1:], value(worlds.features)[None]])
    next_value = jnp.where(rollout.outcome.timeout, value(slots)[windows], following)
    return worlds, rollout._replace(next_value=next_value), tally.sum(0)


def returns(rollout: Rollout, settings: PPOSettings, hyper: Hyper) -> Array:
    """The critic's targets [steps, worlds]."""
    problem, payoff, outcome = settings.problem, rollout.payoff, rollout.outcome
    assert problem is not None
    terminal = outcome.done if settings.timeouts == "terminal" else outcome.done & ~outcome.timeout
    last = stopping_value(problem, payoff)
    if problem != "reward":
        # g is barely negative on the step that fails. Paid only that, a crash could be worth more than waiting.
        last = payoff.g if settings.terminal_type == "g" else last
        last = jnp.where(payoff.g < 0, jnp.minimum(last, hyper.failure_value), last)
    steps = Steps(payoff, rollout.value, rollout.next_value, outcome.done, terminal, last)

    def of_one_world(steps: Steps) -> Array:
        return lambda_returns(problem, steps, hyper.gamma, hyper.gae_lambda, nested=settings.returns == "nested")

    return jax.vmap(of_one_world, 1, 1)(steps)
