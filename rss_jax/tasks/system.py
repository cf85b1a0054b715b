"""What the author of a task writes: how one world starts, moves and is seen."""

import abc
import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Literal

import jax
import jax.numpy as jnp
from jax import Array

from rss_jax.tasks.physics.types import Drive

if TYPE_CHECKING:
    import mujoco

    from rss_jax.tasks.physics.engine import Engine

World = Any  # a pytree of float32, int32, uint32 or bool arrays, holding all that an episode owns
Source = Literal["robot", "perception", "twin", "simulation"]


@dataclasses.dataclass(frozen=True)
class Term:
    """One named part of the observation. Only critics and attackers see a term whose source is the simulation."""

    name: str
    read: Callable[[Any], Array]  # from the system's view
    source: Source = "robot"
    noise: float = 0.0  # half the width of uniform noise


class System(abc.ABC):
    """Pure functions of one world. Make a subclass a frozen dataclass: its fields are then the task's settings."""

    action_size: int  # actions lie in [-1, 1]
    period: float  # seconds to a control step
    disturbance_size: int = 0
    force_max: float = 0.0  # the size of the largest disturbance, in the system's own unit
    action_map: tuple = ()  # any constants that turn an action into a command

    @property
    def robot(self) -> str:
        """Controllers are exchangeable between systems with the same robot, action map and period."""
        return type(self).__name__

    @property
    @abc.abstractmethod
    def terms(self) -> Sequence[Term]: ...

    @abc.abstractmethod
    def spawn(self, key: Array, level: Array) -> World:
        """A fresh world, randomisation included. Level 0 is the easiest, and 1 is full difficulty."""

    @abc.abstractmethod
    def step(self, world: World, action: Array, disturbance: Array, key: Array) -> World:
        """One control step. The disturbance is already in the system's unit."""

    def view(self, world: World) -> Any:
        """What margins, rewards and terms read. It is derived afresh from the world, and unused parts cost nothing."""
        return world

    def aim(self, world: World, direction: Array) -> Array:
        """Turns a disturbance from the axes in which attackers choose it into those that `step` takes."""
        return direction

    def imagine(self, world: World, key: Array) -> World:
        """The world with all that a robot cannot know drawn anew, such as its friction and its next push."""
        return world

    def is_sound(self, world: World) -> Array:
        """False once the simulation can no longer be believed, which is a failure."""
        floats = [x for x in jax.tree.leaves(world) if jnp.issubdtype(x.dtype, jnp.floating)]
        return jnp.all(jnp.array([jnp.isfinite(x).all() for x in floats]))


class MujocoSystem(System):
    """A system whose world is a NamedTuple with a field `sim`. A back end may replace its physics."""

    @property
    @abc.abstractmethod
    def mj_model(self) -> mujoco.MjModel:
        """The model that the engine steps. Keyframe 0 is the standing pose."""

    @property
    def judge_model(self) -> mujoco.MjModel:
        """The model for the `mujoco` back end: the same bodies and geoms, with every part colliding."""
        return self.mj_model

    @functools.cached_property
    def engine(self) -> Engine:
        from rss_jax.tasks.physics.engine import Engine  # MJX takes a second to import

        return Engine(self.mj_model)

    @abc.abstractmethod
    def place(self, qpos: Array, qvel: Array) -> World:
        """An unrandomised world at these coordinates."""

    @abc.abstractmethod
    def actuate(self, world: World, action: Array, disturbance: Array, key: Array) -> tuple[World, Drive]:
        """All of a step that comes before the physics."""

    def step(self, world: World, action: Array, disturbance: Array, key: Array) -> World:
        world, drive = self.actuate(world, action, disturbance, key)
        return world._replace(sim=self.engine.step(world.sim, drive))

    def is_sound(self, world: World) -> Array:
        return super().is_sound(world) & ~world.sim.fault
