"""Statistics of episodes, as rows of numbers that compiled code can simply add up."""

import functools
from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rss_jax.tasks.task import Outcome, State, Task


class Tally:
    """Each statistic is a weighted mean. A row holds every value times its weight, and then every weight."""

    def __init__(self, task: Task) -> None:
        self._task = task

    def _entries(self, state: State, outcome: Outcome, reward: Array) -> Mapping[str, tuple[Array, Array]]:
        task, always = self._task, jnp.bool_(True)
        entries = {
            "safe_rate": (~outcome.failure, outcome.done),
            "episode_length": (state.steps, outcome.done),
            "unsound_rate": (~task.system.is_sound(state.world), outcome.done),
        }
        if task.has_target:
            entries["success_rate"] = outcome.success, outcome.done
        if task.spec.reward_fn:
            entries["reward_per_step"] = reward, always
        if task.spec.curriculum:
            entries["level"] = state.level, always
        if task.spec.metrics_fn:
            entries |= task.spec.metrics_fn(state, task.system.view(state.world))
        return dict(sorted(entries.items()))

    def row(self, state: State, outcome: Outcome, reward: Array) -> Array:
        values, weights = jnp.array(list(self._entries(state, outcome, reward).values()), jnp.float32).T
        counted = jnp.isfinite(values) & jnp.isfinite(weights)
        return jnp.concatenate([jnp.where(counted, values * weights, 0.0), jnp.where(counted, weights, 0.0)])

    @functools.cached_property
    def names(self) -> list[str]:
        task = self._task
        return list(jax.eval_shape(lambda s: self._entries(s, task.outcome(s), jnp.float32(0)), task.state_shape))

    def zeros(self, *shape: int) -> Array:
        return jnp.zeros((*shape, 2 * len(self.names)))

    def columns(self, rows: Array | np.ndarray) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """For each statistic, its weighted values and its weights in summed rows [..., columns]."""
        totals, weights = np.split(np.asarray(rows, float).reshape(-1, 2 * len(self.names)).T, 2)
        return dict(zip(self.names, zip(totals, weights, strict=True), strict=True))

    def summary(self, rows: Array | np.ndarray) -> dict[str, float]:
        """The number of finished episodes, and each statistic that has had any weight."""
        columns = self.columns(rows)
        means = {name: float(total.sum() / weight.sum()) for name, (total, weight) in columns.items() if weight.any()}
        return {"episodes": int(columns["safe_rate"][1].sum()), **means}
