"""The small tasks and their grid solutions, against closed forms and SciPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.integrate

import rss_jax
from benchmarks import grid
from rss_jax.tasks.small import bicycle5d


@pytest.mark.parametrize("force", [0.0, 0.3])
def test_the_grid_finds_the_cart_s_braking_parabola(force):
    task = rss_jax.make("double_integrator")
    truth = grid.solve(task, "avoid", force, grid.domain(task, 81))
    x, v = truth.points.T
    room = 1 - np.maximum(np.abs(x), np.abs(x + v * np.abs(v) / (2 * (1 - force))))
    assert (np.sign(truth.value) == np.sign(room))[np.abs(room) > 0.02].all()


def test_a_learnt_safe_set_is_near_the_true_one():
    env = rss_jax.make_tensor("double_integrator", 256)
    model = rss_jax.SafetyPPO("MlpPolicy", env, net=(32, 32), batch_size=512, failure_value=-1).learn(1.5e6)
    truth = grid.solve(env.task, "avoid", 0.0, grid.domain(env.task, 81))
    overlap, wrongly_safe = grid.agreement(truth, model.value(truth.states), (np.abs(truth.points) < [1, 2.5]).all(1))
    assert overlap > 0.85
    assert wrongly_safe < 0.02


def test_the_grid_finds_where_the_pendulum_can_be_held():
    """At rest, the motor less the attacker must outweigh gravity: 15 sin θ <= 3 (2 - 0.6)."""
    task = rss_jax.make("pendulum", start="anywhere")
    truth = grid.solve(task, "avoid", 0.6, grid.domain(task, 61))
    held = truth.points[(np.abs(truth.points[:, 1]) < 1e-3) & (truth.value >= 0), 0]
    assert held.max() == pytest.approx(np.arcsin(4.2 / 15), abs=0.03)


def test_the_pendulum_follows_its_equation():
    task = rss_jax.make("pendulum")
    state = task.reset(jax.random.key(0))
    exact = scipy.integrate.solve_ivp(lambda _, x: [x[1], 15 * np.sin(x[0]) + 3 * (1.0 - 0.6)], (0, 0.05), state.world)
    np.testing.assert_allclose(task.step(state, [0.5], [-1.0]).world, exact.y[:, -1], atol=1e-4)


def test_the_bicycle_drives_in_a_circle_and_keeps_its_limits():
    task = rss_jax.make("bicycle5d")
    start = task.reset(jax.random.key(0))
    start = start._replace(world=start.world._replace(car=jnp.array([0, 0, 1.0, 0, 0.3])))

    def drive(action):
        return jax.lax.scan(lambda s, _: (task.step(s, action), s.world.car), start, length=150)[1]

    radius = 0.257 / np.tan(0.3)
    np.testing.assert_allclose(
        np.linalg.norm(drive([0.0, 0.0])[:, :2] - np.array([0, radius]), axis=1), radius, atol=1e-4
    )
    np.testing.assert_allclose(drive([1.0, 1.0])[-1, 2::2], [2, 0.35])
    np.testing.assert_allclose(drive([-1.0, -1.0])[-1, 2::2], [0, -0.35])


def test_the_bicycle_s_g_is_the_gap_from_its_outline():
    rng, edge = np.random.default_rng(0), np.linspace(-1, 1, 400)
    outline = np.concatenate([[0.21 * edge + 0.095j * side, 0.21 * side + 0.095j * edge] for side in (-1, 1)], None)
    for x, y, heading in rng.uniform([-0.5, -1.5, -3], [0.4, 1.5, 3], (10, 3)):
        world = bicycle5d.World(jnp.array([x, y, 0, heading, 0]), jnp.array(bicycle5d.OBSTACLES), bicycle5d.GOAL)
        gap = min(
            np.abs(x + 1j * y + outline * np.exp(1j * heading) - a - 1j * b).min() - r
            for a, b, r in bicycle5d.OBSTACLES
        )
        assert bicycle5d.clear_of_obstacles(world) == pytest.approx(gap / 0.5, abs=1e-4)
