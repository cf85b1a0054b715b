"""Scoring a controller: one full episode in each world, at full difficulty, from seeds that training never uses."""

import copy
from collections.abc import Iterator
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
    """Each world's first episode, as far as it has been played. Arrays have a leading axis of worlds."""

    worlds: Worlds
    playing: Array
    tally: Array
    statistics: dict[str, Array]  # the controller's own, summed over steps
    length: Array  # int32
    g: Array  # after the latest step
    lowest_g: Array

    @property
    def failures(self) -> int:
        return int((np.asarray(self.lowest_g) < 0).sum())


class Scorer:
    """Episodes of different streams are independent."""

    def __init__(self, controller: AnyController, env: TensorEnv) -> None:
        self.env, self._controller = env, Controller.of(controller, env.task)
        self._start, self._go_on = jax.jit(self._pure_start), jax.jit(self._pure_go_on)
        self._advance = jax.jit(self._pure_advance)

    def of(self, controller: AnyController) -> Scorer:
        """For another controller. One that differs only in its numbers needs no new compilation."""
        other = copy.copy(self)
        other._controller = Controller.of(controller, self.env.task)
        return other

    def play(
        self, attack: Attack | None = None, force: float = 0.0, entrant: str = "policy", stream: int = 0,
        most_failures: float = np.inf,
    ) -> Episodes:  # fmt: skip
        """Compiled. It ends early once more than `most_failures` episodes have failed."""
        key = self._key(stream)
        episodes = self._start(self._controller, key)
        while np.asarray(episodes.playing).any() and episodes.failures <= most_failures:
            episodes = self._go_on(episodes, self._controller, attack, np.float32(force), _MIXES[entrant], key)
        return episodes

    def steps(self, attack: Attack | None = None, force: float = 0.0, stream: int = 0) -> Iterator[Episodes]:
        """The same episodes, a step at a time. The controller is called on the host, so it may be any Python."""
        episodes = self._start(self._controller, self._key(stream))
        while np.asarray(episodes.playing).any():
            action, memory = self._controller.step(episodes.worlds, self.env.task)
            statistics = self._controller.statistics(memory)
            episodes = self._advance(episodes, Move(action, None, np.float32(force), memory), statistics, attack)
            yield episodes

    def summary(self, episodes: Episodes) -> Scores:
        """{name: mean, name_interval: [low, high]} for every statistic, at 95%."""
        columns: dict[str, Any] = self.env.batch.tally.columns(episodes.tally)
        columns |= {name: np.array([total, episodes.length], float) for name, total in episodes.statistics.items()}
        scores: Scores = {}
        for name, (totals, weights) in columns.items():
            if weights.any():
                if name in _PER_EPISODE:
                    interval = binomial_interval(round(totals.sum()), len(totals))
                else:
                    interval = ratio_interval(totals, weights)
                scores |= {name: float(totals.sum() / weights.sum()), f"{name}_interval": list(interval)}
        return scores

    def _key(self, stream: int) -> np.ndarray:
        return np.array([_EVALUATION_STREAM + stream, self.env.seed], np.uint32)

    def _pure_start(self, controller: Controller, key: Array) -> Episodes:
        batch, count = self.env.batch, self.env.num_envs
        worlds, zeros = controller.seated(spawn(batch, count, jax.random.split(key)[0])), jnp.zeros(count)
        statistics = dict.fromkeys(controller.statistics(worlds.memory), zeros)
        g = jnp.where(worlds.state.failed, -1.0, zeros + np.inf)
        return Episodes(worlds, jnp.ones(count, bool), batch.tally.zeros(count), statistics, jnp.int32(zeros), g, g)

    def _pure_advance(self, e: Episodes, move: Move, statistics: dict[str, Array], attack: Attack | None) -> Episodes:
        move = move._replace(direction=attack.directions(e.worlds) if attack else None)
        worlds, reached = advance(self.env.batch, e.worlds, move)
        return Episodes(
            worlds,
            e.playing & ~reached.outcome.done,
            e.tally + jnp.where(e.playing[:, None], reached.tally, 0.0),
            {name: total + jnp.where(e.playing, statistics[name], 0.0) for name, total in e.statistics.items()},
            e.length + e.playing,
            reached.g,
            jnp.where(e.playing, jnp.minimum(e.lowest_g, reached.g), e.lowest_g),
        )

    def _pure_go_on(
        self, start: Episodes, controller: Controller, attack: Attack | None, force: Array, mix: tuple, key: Array
    ) -> Episodes:
        def step(e: Episodes) -> Episodes:
            action, memory = controller.step(e.worlds, self.env.task)
            noise_key = jax.random.fold_in(jax.random.split(key)[1], e.length.max())
            action = jnp.where(mix[0] > 0, action, mix[1] * jax.random.uniform(noise_key, action.shape, minval=-1))
            return self._pure_advance(e, Move(action, None, force, memory), controller.statistics(memory), attack)

        until = start.length.max() + _STEPS_BETWEEN_VISITS
        return jax.lax.while_loop(lambda e: e.playing.any() & (e.length.max() < until), step, start)


def evaluate(controller: AnyController, env: TensorEnv, attack: Attack | None = None, force: float = 0.0) -> Scores:
    """Every statistic of the task with its interval, and under "baselines" the same for two trivial controllers."""
    scorer = Scorer(controller, env)
    scores = {entrant: scorer.summary(scorer.play(attack, force, entrant)) for entrant in _MIXES}
    return {"episodes": env.num_envs, **scores.pop("policy"), "baselines": scores}
