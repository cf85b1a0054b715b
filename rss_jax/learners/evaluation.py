"""Scoring a policy: exactly one full episode in each world, at full difficulty, from seeds that training never uses."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rss_jax.kernels.intervals import binomial_interval, ratio_interval
from rss_jax.learners.policy import Policy
from rss_jax.tasks.env import TensorEnv

_EVALUATION_STREAM = 0xE7A1  # a key's first word, which is 0 for every training seed
_STEPS_BETWEEN_VISITS = 100  # to the host, which is when Ctrl-C is seen
_PER_EPISODE = ("safe_rate", "success_rate", "unsound_rate")

# Each controller is a mix of the policy's action and a uniformly random one, so that all share one compilation.
_MIXES = {"policy": (1.0, 0.0), "zero_action": (0.0, 0.0), "random_action": (0.0, 1.0)}

Scores = dict[str, Any]


def evaluate(policy: Policy, env: TensorEnv) -> Scores:
    """Every statistic of the task with its 95% interval, and under "baselines" the same for two trivial controllers."""
    policy.check_fits(env.task)
    batch, episodes = env.batch, env.num_envs
    spawn_key, action_key = jax.random.split(np.array([_EVALUATION_STREAM, env.seed], np.uint32))

    @jax.jit
    def play(carry: tuple, policy: Policy, mix: tuple[float, float], until: Array) -> tuple:
        def step(carry: tuple) -> tuple:
            state, observation, playing, tally, count = carry
            noise = jax.random.uniform(
                jax.random.fold_in(action_key, count), (episodes, env.task.action_size), minval=-1
            )
            state, reached = batch.step(state, mix[0] * policy(observation) + mix[1] * noise)
            tally += jnp.where(playing[:, None], reached.tally, 0.0)
            return state, reached.observation.actor, playing & ~reached.outcome.done, tally, count + 1

        return jax.lax.while_loop(lambda carry: carry[2].any() & (carry[4] < until), step, carry)

    state, observation = batch.reset(jax.random.split(spawn_key, episodes))
    scores = {}
    for name, mix in _MIXES.items():
        carry = state, observation.actor, np.ones(episodes, bool), batch.tally.zeros(episodes), np.int32(0)
        while np.asarray(carry[2]).any():
            carry = play(carry, policy, mix, np.int32(int(carry[4]) + _STEPS_BETWEEN_VISITS))
        scores[name] = summarise(batch.tally.columns(carry[3]))
    return {"episodes": episodes, **scores.pop("policy"), "baselines": scores}


def summarise(columns: dict[str, tuple[np.ndarray, np.ndarray]]) -> Scores:
    """From each episode's weighted values and weights to {name: mean, name_interval: [low, high]}."""
    scores: Scores = {}
    for name, (totals, weights) in columns.items():
        if weights.any():
            exact = name in _PER_EPISODE
            interval = binomial_interval(round(totals.sum()), len(totals)) if exact else ratio_interval(totals, weights)
            scores |= {name: float(totals.sum() / weights.sum()), f"{name}_interval": list(interval)}
    return scores
