"""Whatever drives a batch of worlds: a policy, a plain function, or a system with a state of its own."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
from jax import Array
from jax.tree_util import Partial

from rss_jax.learners.policy import Policy
from rss_jax.learners.rollout import Worlds, fresh_where_new
from rss_jax.tasks.task import State, Task, vector


def _no_memory(state: State) -> tuple[()]:
    return ()


def _no_statistics(memory: Any) -> dict[str, Array]:
    return {}


def as_tree(f: Callable[..., Any]) -> Any:
    """A callable as a pytree. A policy's weights are then arguments, and other weights need no new compilation."""
    return Partial(f) if jax.tree_util.all_leaves([f]) else f


def _from_observation(f: Callable[[Array], Array], memory: Any, state: State, observation: Array) -> tuple[Array, Any]:
    return f(observation), memory


class Controller(NamedTuple):
    """Pure functions, all of whose arrays have a leading axis of worlds.

    Attributes:
        act: from (memory, state, observation) to (action, memory).
        start: from a state to the memory with which an episode begins.
        statistics: from the memory after a step to {name: value}. A scorer gives the mean of each over all steps.
    """

    act: Callable[[Any, State, Array], tuple[Array, Any]]
    start: Callable[[State], Any] = _no_memory
    statistics: Callable[[Any], dict[str, Array]] = _no_statistics

    @staticmethod
    def of(given: AnyController, task: Task) -> Controller:
        if isinstance(given, Policy):
            given.check_fits(task)
        own = given if isinstance(given, Controller) else Controller(Partial(_from_observation, as_tree(given)))
        return Controller(as_tree(own.act), as_tree(own.start), as_tree(own.statistics))

    def seated(self, worlds: Worlds) -> Worlds:
        return worlds._replace(memory=self.start(worlds.state))

    def step(self, worlds: Worlds, task: Task) -> tuple[Array, Any]:
        """The actions and the next memory."""
        memory = fresh_where_new(worlds.state, self.start(worlds.state), worlds.memory)
        action, memory = self.act(memory, worlds.state, worlds.observation(task))
        return vector("The controller's actions", action, len(worlds.episode), task.action_size), memory


AnyController = Controller | Callable[[Array], Array]
