"""True values of the small tasks, from hj-reachability's level-set solver. It shares only their rates and margins."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import hj_reachability as hj
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rss_jax.tasks.small import bicycle5d
from rss_jax.tasks.task import State, Task


class _Dynamics(hj.ControlAndDisturbanceAffineDynamics):
    def __init__(self, system: Any, force: float) -> None:
        self._rate, self._zeros = system.rate, (jnp.zeros(system.action_size), jnp.zeros(system.disturbance_size))
        control, disturbance = self._zeros
        super().__init__("max", "min", hj.sets.Box(control - 1, control + 1), hj.sets.Ball(disturbance, force))

    def open_loop_dynamics(self, state: Array, time: Array) -> Array:
        return self._rate(state, *self._zeros)

    def control_jacobian(self, state: Array, time: Array) -> Array:
        return jax.jacfwd(self._rate, 1)(state, *self._zeros)

    def disturbance_jacobian(self, state: Array, time: Array) -> Array:
        return jax.jacfwd(self._rate, 2)(state, *self._zeros)


@dataclasses.dataclass(frozen=True)
class Domain:
    grid: hj.Grid
    seconds: float
    accuracy: str
    world: Callable[[Array], Any] = lambda x: x


def _held(x: Array, width: int) -> Array:
    """The boundary of a state that is clipped: going beyond it changes nothing."""
    return jnp.pad(x, width, mode="edge")


def domain(task: Task, points: int = 161) -> Domain:
    box, lattice = hj.sets.Box, hj.Grid.from_lattice_parameters_and_boundary_conditions
    if task.spec.task_id != "bicycle5d":
        radius = 1.25 * jnp.array(task.system.spawn_radius)
        return Domain(lattice(box(-radius, radius), (points, points)), 8.0, "very_high")
    low = jnp.array([-0.5, -1.5, 0.0, -math.pi, -bicycle5d.MAX_STEERING])
    high = jnp.array([3.5, 1.5, bicycle5d.MAX_SPEED, math.pi, bicycle5d.MAX_STEERING])
    edges = _held, _held, _held, hj.boundary_conditions.periodic, _held
    layout = jnp.array(bicycle5d.OBSTACLES), jnp.array(bicycle5d.GOAL)
    return Domain(
        lattice(box(low, high), (41, 31, 7, 20, 3), edges), 4.0, "medium", lambda x: bicycle5d.World(x, *layout)
    )


class Truth(NamedTuple):
    points: np.ndarray  # [n, dimensions]
    states: State  # [n]
    g: np.ndarray  # [n]
    value: np.ndarray  # [n]


def states_at(task: Task, worlds: Any) -> State:
    blank = task.reset(jax.random.key(0))._replace(failed=jnp.bool_(False), reached=jnp.bool_(False))
    return jax.vmap(lambda world: blank._replace(world=world))(worlds)


def solve(task: Task, problem: str, force: float, where: Domain) -> Truth:
    points = where.grid.states.reshape(-1, where.grid.ndim)
    states = states_at(task, jax.vmap(where.world)(points))
    g, l = (margin.reshape(where.grid.shape) for margin in jax.jit(jax.vmap(task.margins))(states))

    def bounded(time: Array, value: Array) -> Array:
        # Without the floor, values run away to NaN where an unstable flow leaves the grid.
        return jnp.minimum(g, jnp.maximum(value, -1.0 if problem == "avoid" else l))

    settings = hj.SolverSettings.with_accuracy(where.accuracy, value_postprocessor=bounded)
    start = g if problem == "avoid" else jnp.minimum(g, l)
    value = hj.step(settings, _Dynamics(task.system, force), where.grid, 0.0, start, -where.seconds, progress_bar=False)
    return Truth(np.asarray(points), states, np.ravel(g), np.ravel(value))


def agreement(truth: Truth, learnt: np.ndarray, counted: np.ndarray) -> tuple[float, float]:
    """Among the counted points: the sets' intersection over union, and the share wrongly called safe."""
    true, called = truth.value[counted] >= 0, np.asarray(learnt)[counted] >= 0
    return (true & called).sum() / (true | called).sum(), (called & ~true).mean()


def true_break_force(task: Task, controller: Callable[[Array], Array], highest: float, points: int = 201) -> float:
    """The largest force at which 95% of spawns survive the best attacker, for the pendulum.

    This is dynamic programming on the task's own steps, as a controller holds its action between them.
    """
    radius = np.array([1.05 * math.pi / 6, 2.0])
    lattice = np.stack(np.meshgrid(*(np.linspace(-r, r, points) for r in radius), indexing="ij"), -1).reshape(-1, 2)
    states, actions = states_at(task, jnp.float32(lattice)), controller(jnp.float32(lattice))
    # Safe and failed states get values of one size, or interpolation would favour the larger.
    g = jnp.clip(jax.vmap(task.margins)(states)[0], -0.02, 0.02)
    spawns = jax.vmap(task.reset)(jax.random.split(jax.random.key(0), 200_000)).world

    def read(value: Array, at: Array) -> Array:
        places = ((at / radius + 1) / 2 * (points - 1)).T
        return jax.scipy.ndimage.map_coordinates(value.reshape(points, points), list(places), order=1, mode="nearest")

    @jax.jit
    def survival(force: Array) -> Array:
        step = jax.vmap(task.step, (0, 0, None, None))
        reached = [step(states, actions, jnp.array([push]), force).world for push in (-1.0, 0.0, 1.0)]

        def earlier(_: Array, value: Array) -> Array:
            return jnp.minimum(g, jnp.min(jnp.stack([read(value, x) for x in reached]), 0))

        return (read(jax.lax.fori_loop(0, task.episode_steps, earlier, g), spawns) >= 0).mean()

    low, high = 0.0, highest
    for _ in range(12):
        middle = (low + high) / 2
        low, high = (middle, high) if survival(middle) >= 0.95 else (low, middle)
    return low
