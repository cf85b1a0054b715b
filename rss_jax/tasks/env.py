"""A batch of worlds that keeps its own state, for plain Python loops and for the learners."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from rss_jax import settings
from rss_jax.errors import InputError
from rss_jax.tasks.batch import Batch, Observation, Transition
from rss_jax.tasks.memory import require_memory
from rss_jax.tasks.registry import make
from rss_jax.tasks.task import State, Task, vector

_STEPS_BETWEEN_FLUSHES = 4096  # a float32 sum stops growing after 2**24 terms, and loses digits long before


class TensorEnv:
    """Made by `make_tensor`. Arrays have a leading axis of worlds, and a world resets when its episode ends.

    Attributes:
        state: the `State` of every world. It may be read, or replaced, between steps.
        transition: all of the last step, including the observation from before any reset and the `Outcome`.
    """

    def __init__(
        self, task: Task, num_envs: int, backend: str = "auto", seed: int = 0, adversary: bool = False
    ) -> None:
        if adversary:
            task.require_adversary()
        self.task, self.adversary, self.batch = task, adversary, Batch(task, backend)
        self.num_envs = settings.convert("num_envs", num_envs, settings.Count)
        self.seed = settings.convert("seed", seed, settings.Seed)
        require_memory(self.num_envs, self.batch.bytes_per_world, "worlds")
        self.action_size = task.action_size + adversary * task.system.disturbance_size
        self.observation_size = sum(task.observation_layout.values())
        self.state: State | None = None
        self.transition: Transition | None = None
        self._resets = self._steps = 0
        self._recent, self._totals = self.batch.tally.zeros(self.num_envs), np.asarray(self.batch.tally.zeros(), float)
        self._reset, self._step = jax.jit(self._pure_reset), jax.jit(self._pure_step)

    def resized(self, num_envs: int) -> TensorEnv:
        """A new environment of another size, which shares this one's compiled kernels."""
        other = TensorEnv(self.task, num_envs, self.batch.backend, self.seed, self.adversary)
        other.batch = self.batch
        return other

    def reset(self) -> Array:
        """Starts a new episode in every world, at full difficulty, and returns the observations."""
        self.state, observation = self._reset(self.seed, self._resets)
        self._resets += 1
        return observation.actor

    def step_tensor(self, actions: ArrayLike) -> tuple[Array, Array, Array, Array, Array | None]:
        """Returns (observation, g, done, timeout, l). l is None for an avoid task.

        With an adversary, each action is the control followed by the disturbance.
        """
        if self.state is None:
            raise InputError("Call reset() before step_tensor().")
        actions = actions if isinstance(actions, Array) else np.array(actions, np.float32)  # the step is asynchronous
        self.state, step, self._recent = self._step(self.state, actions, self._recent)
        self.transition = step
        self._steps += 1
        if self._steps % _STEPS_BETWEEN_FLUSHES == 0:
            self._flush()
        return step.observation.actor, step.g, step.outcome.done, step.outcome.timeout, step.l

    def metrics(self) -> dict[str, float]:
        """Statistics of the steps and finished episodes since the last call."""
        self._flush()
        totals, self._totals = self._totals, np.zeros_like(self._totals)
        return self.batch.tally.summary(totals)

    def _flush(self) -> None:
        self._totals += np.asarray(self._recent).sum(0, dtype=float)
        self._recent = self.batch.tally.zeros(self.num_envs)

    def _pure_reset(self, seed: Array, count: Array) -> tuple[State, Observation]:
        return self.batch.reset(jax.random.split(jax.random.fold_in(jax.random.key(seed), count), self.num_envs))

    def _pure_step(self, state: State, actions: Array, recent: Array) -> tuple[State, Transition, Array]:
        actions, split = vector("actions", actions, self.num_envs, self.action_size), self.task.action_size
        state, step = self.batch.step(state, actions[:, :split], actions[:, split:] if self.adversary else None)
        return state, step, recent + step.tally


def make_tensor(
    task_id: str, num_envs: int = 2048, *, backend: str = "auto", seed: int = 0, adversary: bool = False,
    cfg_overrides: Mapping[str, Any] | None = None, **overrides: Any,
) -> TensorEnv:  # fmt: skip
    """Many worlds of a task. The task's settings may be given as keywords, or together in `cfg_overrides`."""
    return TensorEnv(make(task_id, **{**(cfg_overrides or {}), **overrides}), num_envs, backend, seed, adversary)
