"""A task: a system with its margins and the rules of an episode, as pure functions of one world."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from rss_jax.errors import InputError
from rss_jax.kernels.geometry import into_unit_ball
from rss_jax.tasks.registry import EndCriterion, TaskSpec
from rss_jax.tasks.system import MujocoSystem, System, Term, World

if TYPE_CHECKING:
    import mujoco

_NEXT, _DYNAMICS, _NOISE, _RESPAWN = range(4)  # the streams that are drawn from a state's key


class State(NamedTuple):
    """All that an episode owns. Only `level` outlives it."""

    world: World
    key: Array  # uint32[2]
    steps: Array  # int32: control steps since the reset
    failed: Array  # bool: g has been negative
    reached: Array  # bool: l has not been negative at some step
    level: Array  # float32: this world's place in the curriculum


class Outcome(NamedTuple):
    """How an episode stands. Failure wins a tie with success, and any ending wins a tie with the time limit."""

    failure: Array
    success: Array  # the target has been reached, with no failure so far
    timeout: Array
    done: Array


@dataclasses.dataclass(frozen=True, eq=False)
class Task:
    """Made by `rss_jax.make`. Every method works under `jax.jit`, `jax.vmap` and `lane_map`."""

    spec: TaskSpec
    system: System
    episode_steps: int
    end_criterion: EndCriterion
    overrides: dict[str, Any]

    @property
    def has_target(self) -> bool:
        return self.spec.margin_fn.has_target

    @property
    def action_size(self) -> int:
        return self.system.action_size

    @property
    def mujoco_system(self) -> MujocoSystem:
        if not isinstance(self.system, MujocoSystem):
            raise InputError(f"{self.spec.task_id} has no MuJoCo model.")
        return self.system

    @property
    def mj_model(self) -> mujoco.MjModel:
        return self.mujoco_system.mj_model

    def require_adversary(self) -> None:
        if not self.spec.supports_adversary:
            raise InputError(f"{self.spec.task_id} has no adversary.")

    def reset(self, key: Array, level: ArrayLike = 1.0) -> State:
        """A fresh spawn with fresh randomisation, by default at full difficulty."""
        spawn_key, key = jax.random.split(jax.random.key_data(key))
        level = jnp.asarray(level, jnp.float32)
        return self._start(self.system.spawn(spawn_key, level), key, level)

    def place(self, qpos: ArrayLike, qvel: ArrayLike) -> State:
        """An unrandomised state at MuJoCo's coordinates."""
        model = self.mj_model
        world = self.mujoco_system.place(vector("qpos", qpos, model.nq), vector("qvel", qvel, model.nv))
        return self._start(world, jax.random.PRNGKey(0), jnp.float32(1))

    def respawn(self, state: State, progress: ArrayLike = 1.0) -> State:
        """The start of the episode after this one, when the given share of training is done."""
        level = self.spec.curriculum(state, jnp.asarray(progress)) if self.spec.curriculum else state.level
        return self.reset(jax.random.fold_in(state.key, _RESPAWN), level)

    def step(
        self, state: State, action: ArrayLike, disturbance: ArrayLike | None = None, force: ArrayLike | None = None
    ) -> State:
        """One control step, with no automatic reset.

        Args:
            action: clipped to [-1, 1].
            disturbance: moved into the unit ball, then multiplied by `force`.
            force: by default the task's setting `force_max`.
        """
        return self.arrive(state, self.system.step(*self.depart(state, action, disturbance, force)))

    def depart(
        self, state: State, action: ArrayLike, disturbance: ArrayLike | None, force: ArrayLike | None
    ) -> tuple[World, Array, Array, Array]:
        """The first part of `step`: the arguments for the system."""
        size = self.system.disturbance_size
        push = jnp.zeros(size)
        if disturbance is not None:
            push = into_unit_ball(vector("A disturbance", disturbance, size))
            push *= self.system.force_max if force is None else force
        action = jnp.clip(vector("An action", action, self.action_size), -1.0, 1.0)
        return state.world, action, push, jax.random.fold_in(state.key, _DYNAMICS)

    def arrive(self, state: State, world: World) -> State:
        """The last part of `step`: the state, given where the system went."""
        return self._judged(
            state._replace(world=world, key=jax.random.fold_in(state.key, _NEXT), steps=state.steps + 1)
        )

    def margins(self, state: State) -> tuple[Array, Array | None]:
        """(g, l) at this state. l is None for an avoid task."""
        margins, sound = self.spec.margin_fn, self.system.is_sound(state.world)
        return jax.tree.map(lambda x: jnp.where(sound, x, -margins.clamp), margins(self.system.view(state.world)))

    def reward(self, state: State) -> Array:
        """The dense reward for arriving at this state, which is 0 if the task has none."""
        if not self.spec.reward_fn:
            return jnp.float32(0)
        reward = self.spec.reward_fn(self.system.view(state.world))
        return jnp.where(self.margins(state)[0] < 0, self.spec.failure_reward, _finite(reward))

    def outcome(self, state: State, horizon: Array | None = None) -> Outcome:
        """The time limit is `horizon` steps, or by default `episode_steps`."""
        success = state.reached & ~state.failed
        ended = {
            "failure": state.failed,
            "reach-avoid": state.failed | success,
            "timeout": ~self.system.is_sound(state.world),  # there is nothing left to simulate
        }[self.end_criterion]
        timeout = (state.steps >= (self.episode_steps if horizon is None else horizon)) & ~ended
        return Outcome(state.failed, success, timeout, ended | timeout)

    def observe(self, state: State) -> Array:
        """What the actor sees: `actor_terms`, in order, with their noise."""
        terms = self.actor_terms
        noise = np.repeat([term.noise for term in terms], [self.term_sizes[term.name] for term in terms])
        draws = jax.random.uniform(jax.random.fold_in(state.key, _NOISE), noise.shape, minval=-1.0, maxval=1.0)
        return self._read(terms, state) + noise * draws

    def observe_privileged(self, state: State) -> Array:
        """What critics and attackers see: every term, with no noise."""
        return self._read(self.system.terms, state)

    @property
    def actor_terms(self) -> list[Term]:
        return [term for term in self.system.terms if term.source != "simulation"]

    @functools.cached_property
    def state_shape(self) -> State:
        return jax.eval_shape(self.reset, jax.ShapeDtypeStruct((2,), jnp.uint32))

    @functools.cached_property
    def term_sizes(self) -> dict[str, int]:
        view = jax.eval_shape(self.system.view, self.state_shape.world)
        return {term.name: jax.eval_shape(term.read, view).size for term in self.system.terms}

    @property
    def observation_layout(self) -> dict[str, int]:
        """The name and size of each term that the actor sees, in order."""
        return {term.name: self.term_sizes[term.name] for term in self.actor_terms}

    def _read(self, terms: Sequence[Term], state: State) -> Array:
        view = self.system.view(state.world)
        return _finite(jnp.concatenate([jnp.ravel(term.read(view)).astype(jnp.float32) for term in terms]))

    def _start(self, world: World, key: Array, level: Array) -> State:
        return self._judged(State(world, key, jnp.int32(0), jnp.bool_(False), jnp.bool_(False), level))

    def _judged(self, state: State) -> State:
        # A weakly typed leaf would make reset and step disagree, and compile everything twice.
        state = state._replace(world=jax.tree.map(lambda x: jnp.asarray(x, jnp.asarray(x).dtype), state.world))
        g, l = self.margins(state)
        return state._replace(failed=state.failed | (g < 0), reached=state.reached | (l is not None and l >= 0))


def _finite(x: Array) -> Array:
    return jnp.where(jnp.isfinite(x), x, 0.0)


def vector(name: str, x: ArrayLike, *shape: int) -> Array:
    """x in float32, if it has this shape."""
    if np.shape(x) != shape:
        raise InputError(f"{name} must have shape {shape}, but has shape {np.shape(x)}.")
    return jnp.asarray(x, jnp.float32)
