"""A shield, and what its three parts pass between them. Every array has a leading axis of worlds."""

import enum
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import Partial

from rss_jax.learners.controller import AnyController, Controller, as_tree
from rss_jax.tasks.task import State, Task, vector

Actor = Callable[[Array], Array]  # from observations to actions


class Status(enum.IntEnum):
    """Why an action was chosen. From REFUSED on, it is the fallback's."""

    PASSED = 0
    PROJECTED = 1  # the nearest action that the monitor accepts
    REFUSED = 2  # by the monitor
    HELD = 3  # by the latch or the hysteresis, or until a first verdict
    INFEASIBLE = 4  # the QP has no solution
    UNVERIFIED = 5  # the QP's answer fails the real constraint
    BAD_VALUE = 6  # the monitor's margin is not finite
    BAD_ACTION = 7  # nor is the proposed action
    BAD_OBSERVATION = 8  # nor is the observation


class Scene(NamedTuple):
    """What monitors and interventions are given. All of it is finite but the state, which only a simulation needs."""

    state: State | None
    observation: Array
    fallback: Array  # the fallback's action


class Decision(NamedTuple):
    action: Array  # finite, and in [-1, 1]
    status: Array  # int32: a Status
    margin: Array  # the monitor's, of the proposed action


class Monitor(Protocol):
    def margins(self, scene: Scene, action: Array) -> Array:
        """[worlds, constraints]. An action is accepted if none is negative."""


class Intervention(Protocol):
    def start(self, worlds: int) -> Any:
        """The memory with which an episode begins."""

    def decide(self, monitor: Any, memory: Any, scene: Scene, proposed: Array) -> tuple[Decision, Any]:
        """Wherever the status is REFUSED or later, the shield puts in the fallback's action."""


class Memory(NamedTuple):
    intervention: Any
    observation: Array  # the last finite reading of each entry


class Shield:
    """Pure and batched. It is a pytree, so other weights or another threshold need no new compilation."""

    def __init__(self, fallback: Actor, monitor: Monitor, intervention: Intervention) -> None:
        self.fallback, self.monitor, self.intervention = as_tree(fallback), monitor, intervention

    def __init_subclass__(cls) -> None:
        _register(cls)

    @property
    def judges_actions(self) -> bool:
        """False if the verdict is on one nominal controller, and says nothing of other actions."""
        return not hasattr(self.monitor, "nominal")

    def start(self, observation: Array) -> Memory:
        """The memory with which episodes begin. Only the shape of the observation counts."""
        worlds = len(observation)
        return Memory(self.intervention.start(worlds), jnp.zeros(observation.shape))

    def decide(
        self, memory: Memory, observation: Array, proposed: Array, state: State | None = None
    ) -> tuple[Decision, Memory]:
        """What to do in place of the proposed actions. Only monitors that simulate need the state."""
        readable = jnp.isfinite(observation)
        observation = jnp.where(readable, observation, memory.observation)
        fallback = _usable(self.fallback(observation), 0.0)
        proposed = vector("The proposed actions", proposed, *fallback.shape)
        scene = Scene(state, observation, fallback)
        (action, status, margin), own = self.intervention.decide(
            self.monitor, memory.intervention, scene, _usable(proposed, fallback)
        )
        faults = {
            Status.BAD_VALUE: ~jnp.isfinite(margin) | ~jnp.isfinite(action).all(1),
            Status.BAD_ACTION: ~jnp.isfinite(proposed).all(1),
            Status.BAD_OBSERVATION: ~readable.all(1),
        }
        for reason, present in faults.items():
            status = jnp.where(present, jnp.int32(reason), status)
        action = jnp.where((status >= Status.REFUSED)[:, None], fallback, action)
        return Decision(action, status, margin), Memory(own, observation)

    def around(self, nominal: AnyController, task: Task) -> Controller:
        """The closed loop, which can be scored and attacked as any controller can."""
        parts = self, Controller.of(nominal, task)
        blanks = jnp.zeros(sum(task.observation_layout.values())), jnp.zeros(task.action_size)
        return Controller(Partial(_act, parts), Partial(_start, parts, blanks), _statistics)


class Loop(NamedTuple):
    """The memory of a shield around a nominal controller."""

    shield: Memory
    nominal: Any
    proposed: Array
    decision: Decision
    differences: Array  # [worlds, 3, actions]: the first three of the action, over steps


def _start(parts: tuple[Shield, Controller], blanks: tuple[Array, Array], state: State) -> Loop:
    (shield, nominal), worlds = parts, len(state.steps)
    observation, action = (jnp.tile(blank, (worlds, 1)) for blank in blanks)
    decision = Decision(action, jnp.zeros(worlds, jnp.int32), jnp.zeros(worlds))
    return Loop(shield.start(observation), nominal.start(state), action, decision, jnp.stack([action] * 3, 1))


def _act(parts: tuple[Shield, Controller], loop: Loop, state: State, observation: Array) -> tuple[Array, Loop]:
    shield, nominal = parts
    proposed, own = nominal.act(loop.nominal, state, observation)
    decision, memory = shield.decide(loop.shield, observation, proposed, state)
    change, differences = decision.action - loop.decision.action, []
    for order in range(3):
        differences.append(jnp.where((state.steps > order)[:, None], change, 0.0))
        change -= loop.differences[:, order]
    return decision.action, Loop(memory, own, _usable(proposed, 0.0), decision, jnp.stack(differences, 1))


def _statistics(loop: Loop) -> dict[str, Array]:
    return {
        "intervention_rate": loop.decision.status != Status.PASSED,
        "fallback_rate": loop.decision.status >= Status.REFUSED,
        "intervention_size": jnp.linalg.norm(loop.decision.action - loop.proposed, axis=1),
        "jerk": jnp.linalg.norm(loop.differences[:, 2], axis=1),
    }


def _usable(action: Array, otherwise: Array | float) -> Array:
    return jnp.where(jnp.isfinite(action), jnp.where(jnp.abs(action) > 1, jnp.sign(action), action), otherwise)


def _register(cls: type[Shield]) -> None:
    def rebuilt(_: None, parts: Any) -> Shield:
        shield = object.__new__(cls)
        shield.fallback, shield.monitor, shield.intervention = parts
        return shield

    jax.tree_util.register_pytree_node(cls, lambda s: ((s.fallback, s.monitor, s.intervention), None), rebuilt)


_register(Shield)
