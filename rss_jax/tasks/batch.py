"""Many worlds of a task on one back end, with automatic resets, as pure functions."""

import copy
import functools
from collections.abc import Callable
from typing import Any, NamedTuple, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from rss_jax.errors import InputError, unknown
from rss_jax.kernels import lane_map
from rss_jax.kernels.lanes.cache import on_cuda
from rss_jax.tasks.registry import Backend
from rss_jax.tasks.tally import Tally
from rss_jax.tasks.task import Outcome, State, Task


class Observation(NamedTuple):
    actor: Array  # [worlds, size]
    privileged: Array  # [worlds, size]: every term, with no noise


class Transition(NamedTuple):
    """One step of every world. All but `observation` describe the state that was reached, before any reset."""

    observation: Observation  # to act on next: after a reset, that of the new episode
    final_observation: Observation
    g: Array
    l: Array | None
    reward: Array
    outcome: Outcome
    tally: Array  # [worlds, columns]; see `Tally`


def resolve_backend(backend: str) -> str:
    on_cpu = jax.default_backend() == "cpu"
    if backend not in get_args(Backend):
        raise unknown("back end", backend, get_args(Backend))
    if backend == "lanes" and not (on_cpu or on_cuda()):
        raise InputError("The lanes back end runs on a CPU or with CUDA. Use the xla back end.")
    return backend if backend != "auto" else "lanes" if on_cpu else "xla"


def fastest_map(f: Callable[..., Any], in_axes: Any = 0) -> Callable[..., Any]:
    return (lane_map if resolve_backend("auto") == "lanes" else jax.vmap)(f, in_axes)


class Batch:
    """The number of worlds is that of the keys given to `reset`, and changing it compiles no new kernel."""

    def __init__(self, task: Task, backend: str = "auto") -> None:
        self.task, self.backend, self.tally = task, resolve_backend(backend), Tally(task)
        self.horizon, self._long_share = task.episode_steps, 0.0
        maps: dict[str, Callable[..., Any]] = {"lanes": lane_map, "xla": jax.vmap}
        self._map = maps.get(backend, fastest_map)
        self._reset = self._map(self._start, (0, None))
        self._step = self._judged_step() if backend == "mujoco" else self._map(self._whole_step, (0, 0, 0, 0, 0, None))

    def shortened(self, horizon: int | None, long_share: float = 0.0) -> Batch:
        """The same kernels, with a time limit of at most this many steps in all but `long_share` of the worlds."""
        other = copy.copy(self)
        other.horizon, other._long_share = min(horizon or self.horizon, self.horizon), long_share
        return other

    def time_limits(self, worlds: int) -> np.ndarray:
        long = np.diff(np.floor(np.arange(worlds + 1) * self._long_share)) > 0  # evenly spread
        return np.where(long, self.task.episode_steps, self.horizon).astype(np.int32)

    def reset(self, keys: Array, level: ArrayLike = 1.0) -> tuple[State, Observation]:
        return self._reset(jax.random.key_data(keys), jnp.float32(level))

    def step(
        self, state: State, action: Array, disturbance: Array | None = None, force: Array | None = None,
        progress: ArrayLike = 1.0,
    ) -> tuple[State, Transition]:  # fmt: skip
        """As `Task.step` with a leading axis of worlds. `progress` is the share of training done, for curricula."""
        return self._step(state, action, disturbance, force, self.time_limits(len(action)), jnp.float32(progress))

    @functools.cached_property
    def imagine(self) -> Callable[[State, Array], tuple[State, Observation]]:
        """From states and keys to the same states with new noise and hidden parameters, and what is seen of them."""

        def one(state: State, key: Array) -> tuple[State, Observation]:
            world_key, key = jax.random.split(key)
            state = state._replace(world=self.task.system.imagine(state.world, world_key), key=key)
            return state, self._observe(state)

        return self._map(one)

    def _observe(self, state: State) -> Observation:
        return Observation(self.task.observe(state), self.task.observe_privileged(state))

    def _start(self, key: Array, level: Array) -> tuple[State, Observation]:
        state = self.task.reset(key, level)
        return state, self._observe(state)

    def _whole_step(self, state: State, *inputs: Any) -> tuple[State, Transition]:
        *controls, limit, progress = inputs
        return self._finish(self.task.step(state, *controls), limit, progress)

    def _finish(self, state: State, limit: Array, progress: Array) -> tuple[State, Transition]:
        task = self.task
        outcome, final, reward = task.outcome(state, limit), self._observe(state), task.reward(state)

        def respawn() -> tuple[State, Observation]:
            fresh = task.respawn(state, progress)
            return fresh, self._observe(fresh)

        following, observation = jax.lax.cond(outcome.done, respawn, lambda: (state, final))
        row = self.tally.row(state, outcome, reward)
        return following, Transition(observation, final, *task.margins(state), reward, outcome, row)

    def _judged_step(self) -> Callable[..., tuple[State, Transition]]:
        """The same task logic, on either side of C MuJoCo."""
        from rss_jax.tasks.physics.judge import Judge

        task, system = self.task, self.task.mujoco_system
        judge = Judge(system.judge_model)
        before = self._map(lambda *inputs: system.actuate(*task.depart(*inputs)))
        after = self._map(lambda state, world, *rest: self._finish(task.arrive(state, world), *rest), (0, 0, 0, None))

        def step(state: State, *inputs: Any) -> tuple[State, Transition]:
            *controls, limit, progress = inputs
            world, drive = before(state, *controls)
            return after(state, world._replace(sim=judge.step(world.sim, drive)), limit, progress)

        return step

    @functools.cached_property
    def bytes_per_world(self) -> int:
        """An upper estimate of the working memory of one step."""
        stored = sum(x.size for x in jax.tree.leaves(self.task.state_shape)) + 4 * sum(self.task.term_sizes.values())
        return 4 * stored * {"lanes": 4, "mujoco": 16, "xla": 64}[self.backend]
