"""The QP layer in float32, against Lawson and Hanson's least-distance method in float64."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize

from rss_jax.kernels import QPStatus, lane_map, project

batched = lane_map(project)


def exact(target, rows, floor, low, high):
    eye = np.eye(len(target))
    rows, floor = np.vstack([rows, eye, -eye]), np.concatenate([floor, low, -high])
    rows, floor = rows[np.isfinite(floor)], floor[np.isfinite(floor)]
    system, unit = np.vstack([rows.T, floor - rows @ target]), np.eye(len(target) + 1)[-1]
    residual = system @ optimize.nnls(system, unit, maxiter=10_000)[0] - unit
    return target - residual[:-1] / residual[-1]


def problems(count, n, m, seed=0):
    """Feasible, with targets on both sides of the box."""
    rng = np.random.default_rng(seed)
    rows, inside = rng.normal(size=(count, m, n)), rng.uniform(-0.8, 0.8, (count, n, 1))
    floor = (rows @ inside)[..., 0] - rng.uniform(0.05, 1, (count, m))
    box = np.ones((count, n))
    return [np.float32(x) for x in (rng.normal(size=(count, n)), rows, floor, -box, box)]


def assert_exact(data):
    x, status = batched(*data)
    np.testing.assert_allclose(x, [exact(*map(np.float64, one)) for one in zip(*data, strict=True)], atol=1e-4)
    assert (status == QPStatus.SOLVED).all()


@pytest.mark.parametrize(("n", "m"), [(1, 1), (12, 1), (5, 0), (5, 7), (20, 20)])
def test_solutions(n, m):
    assert_exact(problems(200, n, m))


@pytest.mark.parametrize(("n", "m"), [(12, 1), (5, 7)])
def test_degenerate_data(n, m):
    target, rows, floor, low, high = data = problems(160, n, m, seed=1)
    low[:20], high[10:30] = -np.inf, np.inf
    rows[30:50, 0], floor[30:50, 0] = 0, -0.1
    rows[50:70, -1], floor[50:70, -1] = rows[50:70, 0], floor[50:70, 0]
    floor[70:90, 0] = -np.inf
    rows[90:110, :, 0], floor[90:110] = 0, floor[90:110] - np.abs(rows[90:110, :, 0])
    low[100:110, 0] = high[100:110, 0] = 0.3
    target[110:130] *= 5
    assert_exact(data)
    for scale in 1e-25, 1e25:
        scaled = batched(target, rows * np.float32(scale), floor * np.float32(scale), low, high)
        np.testing.assert_allclose(scaled.x, batched(*data).x, atol=1e-4)


@pytest.mark.parametrize(("n", "m"), [(4, 1), (4, 5)])
def test_gradients_match_differences_of_the_exact_solution(n, m):
    data, rng = problems(40, n, m, seed=2), np.random.default_rng(3)
    weights = rng.normal(size=n)
    gradients = jax.jit(jax.grad(lambda data: (batched(*data).x @ weights).sum()))(data)
    for which, gradient in enumerate(gradients):
        direction = rng.normal(size=gradient.shape)

        def moved(step, which=which, direction=direction):
            changed = [np.float64(x) + (step * direction if i == which else 0) for i, x in enumerate(data)]
            return np.array([exact(*one) @ weights for one in zip(*changed, strict=True)])

        slope = (moved(1e-6) - moved(-1e-6)) / 2e-6
        assert np.abs(slope).max() > 0.1
        np.testing.assert_allclose((gradient * direction).reshape(40, -1).sum(1), slope, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("m", [1, 3])
def test_slack_is_bought_at_its_price(m):
    """With x >= 0.5 and a target of 0, x is the price until the constraint is met."""
    penalty = np.float32([0, 1e-3, 0.2, 0.7, 1e3, 1e12, np.inf])
    rows, floor = jnp.eye(3)[:m], jnp.array([0.5, -5, -5][:m])
    x, status = jax.jit(jax.vmap(lambda price: project(jnp.zeros(3), rows, floor, penalty=price)))(penalty)
    np.testing.assert_allclose(x[:, 0], np.minimum(penalty, 0.5), atol=1e-5)
    np.testing.assert_array_equal(status, np.where(penalty < 0.5, QPStatus.SLACK, QPStatus.SOLVED))


@pytest.mark.parametrize(("n", "m"), [(12, 1), (5, 7)])
def test_impossible_and_damaged_problems_give_a_point_in_the_box_and_say_so(n, m):
    target, rows, floor, *_ = data = problems(80, n, m, seed=4)
    floor[:20, 0] = np.abs(rows[:20, 0]).sum(1) + np.logspace(-2, 12, 20)
    rows[20:30, 0], floor[20:30, 0] = 0, 1e-9
    rows[30:40, 0, 0], floor[40:50, 0], floor[50:60, 0], target[60:70, 0] = np.nan, np.nan, np.inf, np.inf
    x, status = batched(*data)
    assert (np.abs(x) <= 1).all()
    np.testing.assert_array_equal(status, np.repeat([QPStatus.SLACK, QPStatus.BAD_DATA, QPStatus.SOLVED], [30, 40, 10]))
