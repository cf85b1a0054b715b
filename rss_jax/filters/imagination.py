"""Simulating ahead from a copy of the state, with no knowledge of the world's future noise or hidden parameters."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array
from jax.typing import ArrayLike

from rss_jax.errors import InputError
from rss_jax.filters.shield import Actor, Scene
from rss_jax.learners.attacks import Attackers
from rss_jax.learners.rollout import Move, Worlds, advance, features
from rss_jax.tasks.batch import Batch, Transition
from rss_jax.tasks.margins import Margins, all_of
from rss_jax.tasks.task import State, Task

_IMAGINATION_STREAM, _NO_TIME_LIMIT = 0x1A61, 2**30


@functools.lru_cache(8)
def _batch(task: Task, margins: Margins) -> Batch:
    """The world's task, with the fallback's target and both their failures."""

    def g(view: Any) -> Array:
        return all_of(task.spec.margin_fn.g_fn(view), margins.g_fn(view))

    spec = dataclasses.replace(
        task.spec, margin_fn=dataclasses.replace(margins, g_fn=g), reward_fn=None, metrics_fn=None, curriculum=None
    )
    return Batch(dataclasses.replace(task, spec=spec, episode_steps=_NO_TIME_LIMIT, end_criterion="timeout"))


class Model(struct.PyTreeNode):
    """A shield's own simulator, and the attackers that it expects."""

    batch: Batch = struct.field(pytree_node=False)
    attackers: Attackers | None
    force: ArrayLike

    @staticmethod
    def of(
        task: Task, margins: Margins | None = None, attackers: Attackers | None = None, force: float | None = None
    ) -> Model:
        """`margins` are those of the fallback's task, if it is another. `force` is by default `force_max`."""
        force = task.system.force_max if force is None else force
        return Model(_batch(task, margins or task.spec.margin_fn), attackers, jnp.float32(force))

    def worlds(self, state: State | None, futures: int) -> Worlds:
        """[futures × worlds], a future at a time."""
        if state is None:
            raise InputError("This shield simulates ahead, so it needs the state as well as the observation.")

        def keys(future: Array) -> Array:
            return jax.vmap(jax.random.fold_in, (0, None))(state.key, _IMAGINATION_STREAM + future)

        copies = jax.tree.map(lambda x: jnp.concatenate([x] * futures), state)
        imagined, observation = self.batch.imagine(copies, jnp.concatenate(jax.vmap(keys)(jnp.arange(futures))))
        return Worlds(imagined, features(observation), jnp.zeros(len(imagined.steps), jnp.uint32))

    def directions(self, worlds: Worlds, futures: int = 1) -> Array | None:
        return self.attackers.beside_pulls(worlds, futures) if self.attackers else None

    def step(self, worlds: Worlds, action: Array, direction: Array | None) -> tuple[Worlds, Transition]:
        return advance(self.batch, worlds, Move(action, direction, self.force))

    def worth(self, g: Array) -> Array:
        """A failure is worth less than any margin, so that no threshold admits it."""
        return jnp.where(g < 0, g - self.batch.task.spec.margin_fn.clamp, g)


class RolloutMonitor(struct.PyTreeNode):
    """Plays `delay` steps of what is committed, as many of the nominal controller, and then the fallback.

    A future is worth the best min(l, lowest g so far) after the fallback has taken over or, with no target, its
    lowest g. One that fails anywhere is refused at any threshold. The margin is the worst future's, less ε.
    """

    model: Model
    fallback: Actor
    nominal: Actor
    threshold: ArrayLike
    horizon: int = struct.field(pytree_node=False)
    delay: int = struct.field(pytree_node=False)
    futures: int = struct.field(pytree_node=False)

    def margins(self, scene: Scene, action: Array, engaged: ArrayLike = False) -> Array:
        """`engaged` is where the steps that are already committed are the fallback's."""
        model, worlds = self.model, self.model.worlds(scene.state, self.futures)
        committed = jnp.resize(engaged, (len(worlds.episode), 1))

        def before_handover(t: Array, observation: Array) -> Array:
            return jnp.where(committed & (t < self.delay), self.fallback(observation), self.nominal(observation))

        def step(t: Array, carry: tuple[Worlds, Array, Array]) -> tuple[Worlds, Array, Array]:
            (worlds, lowest, best), early = carry, t < 2 * self.delay
            seen = worlds.observation(model.batch.task)
            action = jax.lax.cond(early, before_handover, lambda _, seen: self.fallback(seen), t, seen)
            worlds, reached = model.step(worlds, action, model.directions(worlds, self.futures))
            lowest = jnp.minimum(lowest, reached.g)
            now = lowest if reached.l is None else jnp.maximum(best, jnp.minimum(reached.l, lowest))
            return worlds, lowest, jnp.where(early, best, now)

        unbounded = jnp.full(len(worlds.episode), jnp.float32(jnp.inf))
        _, lowest, best = jax.lax.fori_loop(0, self.horizon, step, (worlds, unbounded, -unbounded))
        worth = jnp.where(lowest < 0, model.worth(lowest), best).reshape(self.futures, -1).min(0)
        return (worth - self.threshold)[:, None]
