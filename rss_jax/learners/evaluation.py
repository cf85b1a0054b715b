"""Scoring a controller: one full episode in each world, at full difficulty, from seeds that training never uses."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rss_jax.kernels.intervals import binomial_interval, ratio_interval
from rss_jax.learners.attacks import Attack
from rss_jax.learners.controller import AnyController, Controller
from rss_jax.learners.rollout import Move, Worlds, advance, spawn
from rss_jax.tasks.env import TensorEnv

_EVALUATION_STREAM = 0xE7A1  # a key's first word, which is 0 for every training seed
_STEPS_BETWEEN_VISITS = 100  # to the host, which is when Ctrl-C is seen
_PER_EPISODE = ("safe_rate", "success_rate", "unsound_rate")

# Whether the controller acts, and else the size of a random action. These are traced, so all share one compilation.
_MIXES = {"policy": (1.0, 0.0), "zero_action": (0.0, 0.0), "random_action": (0.0, 1.0)}

Scores = dict[str, Any]


class Episodes(NamedTuple):
    """Each world's first episode, as far as it has been played."""

    worlds: Worlds
    playing: Array  # bool[worlds]
    tally: Array  # [worlds, columns]
    lowest_g: Array  # [worlds]
    steps: Array


class Scorer:
    def __init__(self, controller: AnyController, env: TensorEnv) -> None:
        self.env, self._controller = env, Controller.of(controller, env.task)
        self._start, self._go_on = jax.jit(self._pure_start), jax.jit(self._pure_go_on)

    def play(
        self, attack: Attack | None = None, force: float = 0.0, entrant: str = "policy", stream: int = 0
    ) -> Episodes:
        """Episodes of different streams are independent."""
        key = np.array([_EVALUATION_STREAM + stream, self.env.seed], np.uint32)
        episodes = self._start(self._controller, key)
        while np.asarray(episodes.playing).any():
            episodes = self._go_on(episodes, self._controller, attack, np.float32(force), _MIXES[entrant], key)
        return episodes

    def summary(self, episodes: Episodes) -> Scores:
        """{name: mean, name_interval: [low, high]} for every statistic of the task, at 95%."""
        scores: Scores = {}
        for name, (totals, weights) in self.env.batch.tally.columns(episodes.tally).items():
            if weights.any():
                if name in _PER_EPISODE:
                    interval = binomial_interval(round(totals.sum()), len(totals))
                else:
                    interval = ratio_interval(totals, weights)
                scores |= {name: float(totals.sum() / weights.sum()), f"{name}_interval": list(interval)}
        return scores

    def _pure_start(self, controller: Controller, key: Array) -> Episodes:
        batch, count = self.env.batch, self.env.num_envs
        worlds = controller.seated(spawn(batch, count, jax.random.split(key)[0]))
        return Episodes(
            worlds, jnp.ones(count, bool), batch.tally.zeros(count), jnp.full(count, np.float32(np.inf)), jnp.int32(0)
        )

    def _pure_go_on(
        self, start: Episodes, controller: Controller, attack: Attack | None, force: Array, mix: tuple, key: Array
    ) -> Episodes:
        def step(e: Episodes) -> Episodes:
            action, memory = controller.step(e.worlds, self.env.task)
            noise = jax.random.uniform(jax.random.fold_in(jax.random.split(key)[1], e.steps), action.shape, minval=-1)
            action = jnp.where(mix[0] > 0, action, mix[1] * noise)
            move = Move(action, attack.directions(e.worlds) if attack else None, force, memory)
            worlds, reached = advance(self.env.batch, e.worlds, move)
            return Episodes(
                worlds,
                e.playing & ~reached.outcome.done,
                e.tally + jnp.where(e.playing[:, None], reached.tally, 0.0),
                jnp.where(e.playing, jnp.minimum(e.lowest_g, reached.g), e.lowest_g),
                e.steps + 1,
            )

        until = start.steps + _STEPS_BETWEEN_VISITS
        return jax.lax.while_loop(lambda e: e.playing.any() & (e.steps < until), step, start)


def evaluate(controller: AnyController, env: TensorEnv, attack: Attack | None = None, force: float = 0.0) -> Scores:
    """Every statistic of the task with its interval, and under "baselines" the same for two trivial controllers."""
    scorer = Scorer(controller, env)
    scores = {entrant: scorer.summary(scorer.play(attack, force, entrant)) for entrant in _MIXES}
    return {"episodes": env.num_envs, **scores.pop("policy"), "baselines": scores}
