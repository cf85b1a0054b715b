"""The nearest point to a target under linear constraints and box bounds, as a differentiable layer.

A search finds which constraints bind, and nothing is differentiated through it. Newton steps on the optimality (KKT)
conditions of those constraints then refine the answer, and their derivative is that of the solution.
"""

import enum
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.lax import stop_gradient
from jax.typing import ArrayLike

from rss_jax.kernels import solver

TOLERANCE = 1e-4  # as a distance, so it does not depend on a row's scale
_FAR = 1e6  # stands in for an infinite bound
_LARGEST_MULTIPLIER = 1e4  # of a unit row. Beyond it float32 would lose the target
_STIFFNESS = 10.0, 10.0, 1e4  # of the augmented Lagrangian: at first, its growth, and at most
_MAX_ROUNDS = 24
_RIDGE = 1e-6  # lets dependent rows bind together


class QPStatus(enum.IntEnum):
    SOLVED = 0
    SLACK = 1  # a constraint is not met: none can be, or it costs more than the penalty
    UNCONVERGED = 2
    BAD_DATA = 3  # something is NaN, or infinite where that means nothing


class Projection(NamedTuple):
    x: Array  # [n]: finite and within the box, whatever the status
    status: Array  # int32: a QPStatus


class _Problem(NamedTuple):
    """All is finite, and each row has length 1 or 0."""

    target: Array
    rows: Array
    floor: Array
    low: Array
    high: Array
    cap: Array  # [m]: the price of each row's slack, which bounds its multiplier

    def unclipped(self, multipliers: Array) -> Array:
        return self.target + multipliers @ self.rows


class _Found(NamedTuple):
    x: Array
    multipliers: Array
    at_low: Array
    at_high: Array
    converged: Array


def _search_one(p: _Problem) -> _Found:
    """Exact. The row's value is piecewise linear in its multiplier, with a kink wherever a variable meets a bound."""
    row, cap = p.rows[0], p.cap[0]
    kinks = jnp.stack([p.low - p.target, p.high - p.target]) * jnp.where(jnp.abs(row) > 1e-20, 1 / row, 0.0)
    tries = jnp.append(jnp.clip(kinks, 0.0, cap), jnp.array([0.0, cap]))
    excess = (jnp.clip(p.target + tries[:, None] * row, p.low, p.high) * row).sum(1) - p.floor[0]
    short = excess < 0
    left, right = jnp.where(short, tries, 0.0).max(), jnp.where(short, cap, tries).min()
    deficit, surplus = jnp.where(short, -excess, _FAR**2).min(), jnp.where(short, _FAR**2, excess).min()
    multipliers = jnp.where(short[-1], cap, left + (right - left) * deficit / (deficit + surplus))[None]
    x = p.unclipped(multipliers)
    return _Found(jnp.clip(x, p.low, p.high), multipliers, x <= p.low, x >= p.high, jnp.bool_(True))


def _search_many(p: _Problem) -> _Found:
    """An augmented Lagrangian, each round of which is the problem that the contact solver solves."""
    (m, n), (softest, growth, stiffest) = p.rows.shape, _STIFFNESS
    eye = np.eye(n, dtype=np.float32)
    jacobian, floor = jnp.concatenate([p.rows, eye, -eye]), jnp.concatenate([p.floor, p.low, -p.high])
    cap = jnp.append(p.cap, jnp.full(2 * n, jnp.inf))

    def improve(carry: tuple) -> tuple:
        x, multipliers, stiffness, _, count = carry
        # Solving for the change of x keeps the digits that a stiff row would multiply.
        reference = floor - jacobian @ x + multipliers / stiffness
        rows = solver.Constraints(jacobian, jnp.full(len(floor), stiffness), reference, jnp.zeros(len(floor)), cap)
        change = solver.solve(jnp.asarray(eye), p.target - x, rows, jnp.zeros(n))
        updated = rows.clip(stiffness * (reference - jacobian @ change))
        unsettled = jnp.maximum(jnp.abs(updated - multipliers).max() / stiffness, jnp.abs(change).max() / 100)
        return x + change, updated, jnp.minimum(growth * stiffness, stiffest), unsettled < TOLERANCE / 50, count + 1

    start = jnp.clip(p.target, p.low, p.high), jnp.zeros(len(floor)), jnp.float32(softest), jnp.bool_(False), 0
    x, multipliers, _, converged, _ = jax.lax.while_loop(lambda c: ~c[3] & (c[4] < _MAX_ROUNDS), improve, start)
    return _Found(x, multipliers[:m], multipliers[m : m + n] > 0, multipliers[m + n :] > 0, converged)


def _refined(p: _Problem, found: _Found) -> Array:
    """The solution, given which rows and bounds bind."""
    free, bound = ~(found.at_low | found.at_high), jnp.where(found.at_low, p.low, p.high)
    paying = found.multipliers >= p.cap
    binding, multipliers = (found.multipliers > 0) & ~paying, jnp.where(paying, p.cap, found.multipliers)
    rows = stop_gradient(p.rows) * binding[:, None] * free
    gram = rows @ rows.T + jnp.diag(jnp.where(binding, _RIDGE, 1.0))
    for _ in range(2):  # the second step takes out the ridge's error
        shortfall = binding * (p.floor - p.rows @ jnp.where(free, p.unclipped(multipliers), bound))
        multipliers += shortfall / gram[0] if len(gram) == 1 else solver.solve_positive_definite(gram, shortfall)
    x = jnp.where(free, p.unclipped(multipliers), bound)
    return jnp.where(jnp.abs(x - found.x).max() < 100 * TOLERANCE, x, found.x)


def project(
    target: Array, rows: Array, floor: Array, low: ArrayLike = -1.0, high: ArrayLike = 1.0,
    penalty: ArrayLike = np.inf,
) -> Projection:  # fmt: skip
    """Minimises ½ |x - target|² + Σ penalty · max(0, floor - rows @ x) over low <= x <= high, for one problem.

    Batch it with `lane_map`, which is fastest on a CPU, or with `jax.vmap`. Every argument has a derivative.

    Args:
        target: [n].
        rows: [m, n]. One row takes an exact, fast path.
        floor: [m]. -inf turns a row off.
        low: [n] or a number, which may be infinite, as may `high`.
        penalty: [m] or a number: the price of slack. By default slack is the last resort.
    """
    chex.assert_rank([target, rows, floor], [1, 2, 1])
    chex.assert_shape(rows, (len(floor), len(target)))
    low, high = (jnp.broadcast_to(jnp.clip(bound, -_FAR, _FAR), target.shape) for bound in (low, high))
    sound = jnp.isfinite(target).all() & jnp.isfinite(rows).all() & (floor < jnp.inf).all() & (low <= high).all()
    sound &= jnp.all(jnp.asarray(penalty) >= 0)
    low, high = jnp.where(jnp.isnan(low), -_FAR, low), jnp.where(jnp.isnan(high), _FAR, high)
    target = jnp.where(jnp.isfinite(target), target, 0.0)
    if not len(floor):
        return Projection(jnp.clip(target, low, high), jnp.where(sound, QPStatus.SOLVED, QPStatus.BAD_DATA))

    rows, floor = jnp.where(sound, rows, 0.0), jnp.where(sound, floor, 0.0)
    largest = jnp.abs(stop_gradient(rows)).max(1)  # so that the squares neither overflow nor vanish
    empty = largest < 1e-30
    largest = jnp.where(empty, 1.0, largest)
    length = largest * jnp.where(empty, 1.0, jnp.linalg.norm(stop_gradient(rows) / largest[:, None], axis=1))
    cap = jnp.minimum(jnp.where(sound, penalty, 0.0) * length, _LARGEST_MULTIPLIER)
    p = _Problem(target, rows / length[:, None], jnp.clip(floor / length, -_FAR, _FAR), low, high, cap)

    with jax.default_matmul_precision("highest"):  # a GPU's default keeps only ten bits
        found = (_search_one if len(floor) == 1 else _search_many)(stop_gradient(p))
        x = _refined(p, found)
        finite = jnp.isfinite(x).all()
        x = jnp.where(finite, x, target)
        x = jnp.where(x < low, low, jnp.where(x > high, high, x))  # a clip would halve the gradient at a bound
        unmet = (p.floor - p.rows @ x > jnp.where(empty, 0.0, TOLERANCE)).any()
    status = jnp.where(unmet, QPStatus.SLACK, jnp.where(found.converged & finite, 0, QPStatus.UNCONVERGED))
    return Projection(x, jnp.where(sound, status, QPStatus.BAD_DATA))
