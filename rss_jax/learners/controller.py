"""Whatever drives a batch of worlds: a policy, a plain function, or a system with a state of its own."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import Partial

from rss_jax.learners.policy import Policy
from rss_jax.learners.rollout import Worlds
from rss_jax.tasks.task import State, Task, vector


def _no_memory(state: State) -> tuple[()]:
    return ()


def _from_observation(f: Callable[[Array], Array], memory: Any, state: State, observation: Array) -> tuple[Array, Any]:
    return f(observation), memory


class Controller(NamedTuple):
    """Two pure functions, all of whose arrays have a leading axis of worlds.

    Attributes:
        act: from (memory, state, observation) to (action, memory).
        start: from a state to the memory with which an episode begins.
    """

    act: Callable[[Any, State, Array], tuple[Array, Any]]
    start: Callable[[State], Any] = _no_memory

    @staticmethod
    def of(given: "AnyController", task: Task) -> "Controller":
        """As a pytree, so that a policy's weights are arguments, and other weights need no new compilation."""
        if isinstance(given, Policy):
            given.check_fits(task)
            return Controller(Partial(_from_observation, given), Partial(_no_memory))
        own = given if isinstance(given, Controller) else Controller(Partial(_from_observation, Partial(given)))
        return Controller._make(f if isinstance(f, Partial) else Partial(f) for f in own)

    def seated(self, worlds: Worlds) -> Worlds:
        return worlds._replace(memory=self.start(worlds.state))

    def step(self, worlds: Worlds, task: Task) -> tuple[Array, Any]:
        """The actions and the next memory. A world whose episode is new forgets the last."""
        new, fresh = worlds.state.steps == 0, self.start(worlds.state)
        memory = jax.tree.map(lambda first, kept: jax.vmap(jnp.where)(new, first, kept), fresh, worlds.memory)
        action, memory = self.act(memory, worlds.state, worlds.features[:, : sum(task.observation_layout.values())])
        return vector("The controller's actions", action, len(new), task.action_size), memory


AnyController = Controller | Callable[[Array], Array]
