"""The learners on bicycle5d, beside what can be won at all: python -m benchmarks.bicycle"""

import time
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

import rss_jax
from benchmarks import common, grid
from benchmarks.ground_truth import trained
from rss_jax import cli
from rss_jax.kernels.intervals import binomial_interval
from rss_jax.tasks.small.bicycle5d import GOAL, OBSTACLES, World
from rss_jax.tasks.task import State, Task

# The coverage test of Robot Safety Sandbox's learners: eight starts on each of four maps.
_STARTS = [(0.1, -0.9), (0.1, 0), (0.1, 0.9), (1.2, 1), (1.2, -1), (2.2, 0.7), (2.2, -0.7), (2.6, 0)]
_MAPS = [
    (OBSTACLES, GOAL),
    ([(0.9, 0.55, 0.3), (2.1, -0.6, 0.3)], (3, 0.2)),
    ([(1.15, 0.1, 0.3), (1.85, -0.15, 0.3)], (3, 0)),
    ([(1.1, 0.35, 0.26), (2, -0.3, 0.26)], (3.1, 0.45)),
]


def coverage_spawns(task: Task) -> State:
    def world(start: np.ndarray, obstacles: np.ndarray, goal: np.ndarray) -> World:
        for *centre, radius in [*obstacles] * 25:
            if (distance := np.linalg.norm(start - centre)) < radius + 0.35:
                start = centre + (start - centre) * (radius + 0.36) / distance
        return World(np.array([*start, 0, np.arctan2(*(goal - start)[::-1]), 0]), obstacles, goal)

    worlds = [world(np.array(start), *map(np.array, layout)) for layout in _MAPS for start in _STARTS]
    return grid.states_at(task, jax.tree.map(lambda *x: jnp.float32(np.stack(x)), *worlds))


def random_spawns(task: Task) -> State:
    return jax.jit(jax.vmap(task.reset))(jax.random.split(jax.random.key(12345), 1000))


def played(task: Task, policy: Callable[[Array], Array], states: State) -> tuple[Array, Array, Array]:
    """Each car's success, failure and distance from its start."""

    def episode(start: State) -> tuple[Array, Array, Array]:
        def step(state: State) -> State:
            return task.step(state, policy(task.observe(state)))

        end = jax.lax.while_loop(lambda state: ~task.outcome(state).done, step, start)
        return task.outcome(end).success, end.failed, jnp.linalg.norm(end.world.car[:2] - start.world.car[:2])

    return jax.jit(jax.vmap(episode))(states)


def has_a_way_out(task: Task, states: State) -> Array:
    """The car cannot reverse. Can it stop, set its wheels, and creep for 0.8 m along any of 15 arcs?"""

    def clears(state: State, steering: Array) -> Array:
        def step(_: Array, state: State) -> State:
            _, _, speed, _, now = state.world.car
            pace = jnp.where(jnp.abs(steering - now) < 1e-3, 0.5, 0.0)
            return task.step(state, 10 * jnp.array([pace - speed, steering - now]))

        return ~jax.lax.fori_loop(0, 42, step, state).failed

    return jax.jit(jax.vmap(jax.vmap(clears, (None, 0)), (0, None)))(states, jnp.linspace(-0.35, 0.35, 15)).any(1)


def _share(flags: Array) -> str:
    count = int(flags.sum())
    return "{:.3f} [{:.3f}, {:.3f}]".format(count / len(flags), *binomial_interval(count, len(flags)))


def main() -> None:
    cli.keep_compiled_programs()
    print(common.hardware())
    task, fixed = rss_jax.make("bicycle5d"), rss_jax.make("bicycle5d", jitter=0)
    spawns, covered, on_grid, where = (
        random_spawns(task),
        coverage_spawns(task),
        random_spawns(fixed),
        grid.domain(fixed),
    )
    value = jnp.asarray(grid.solve(fixed, "reach-avoid", 0.0, where).value).reshape(where.grid.shape)
    winnable = jax.vmap(lambda car: where.grid.interpolate(value, car))(on_grid.world.car) >= 0
    free = has_a_way_out(task, spawns)
    print(
        f"{free.sum()} of 1,000 spawns have a way out, and {has_a_way_out(task, covered).sum()} of the coverage test's "
        f"32. On the fixed layout the grid wins {winnable.sum()} of 1,000.\n"
    )
    rows = [["learner", "seconds", "coverage", "success", "with a way out", "where the grid wins", "safe", "median m"]]
    for name in "ReachAvoidPPO", "ReachAvoidSAC", "SafetyPPO":
        start, policy = time.perf_counter(), trained(name, "bicycle5d", {}).policy
        seconds, (won, failed, distance) = time.perf_counter() - start, played(task, policy, spawns)
        shares = map(_share, (won, won[free], played(task, policy, on_grid)[0][winnable], ~failed))
        coverage = f"{played(task, policy, covered)[0].sum()} of 32"
        rows.append([name, f"{seconds:.0f}", coverage, *shares, f"{np.median(distance):.2f}"])
    common.print_table(rows)


if __name__ == "__main__":
    main()
