"""MuJoCo's convex constraint problem, solved by Newton's method on the acceleration."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.lax import linalg

MAX_ITERATIONS = 20  # of the solver, and of each line search
FORCE_TOLERANCE = 1e-4  # N or N m
SLOPE_TOLERANCE = 0.1  # of the slope at the start of the line


class Constraints(NamedTuple):
    """Row i exerts the force clip(stiffness[i] * (reference[i] - jacobian[i] @ a), low[i], high[i])."""

    jacobian: Array  # [rows, dofs]
    stiffness: Array  # [rows], MuJoCo's efc_D
    reference: Array  # [rows], MuJoCo's efc_aref
    low: Array  # [rows], -inf for an equality
    high: Array  # [rows], inf for all but dry friction

    def clip(self, force: Array) -> Array:
        return jnp.clip(force, self.low, self.high)

    def unclipped(self, force: Array) -> Array:
        # Bounds are constants, so the test for an absent one folds away, and its comparison with it.
        return (jnp.isinf(self.low) | (force > self.low)) & (jnp.isinf(self.high) | (force < self.high))


class _Search(NamedTuple):
    length: Array
    too_short: Array
    too_long: Array
    found: Array
    tries: Array


def solve_positive_definite(matrix: Array, vector: Array) -> Array:
    """Factors from the last degree of freedom to the first: with leaves first, a tree has no fill-in."""
    low = linalg.cholesky(matrix[::-1, ::-1], symmetrize_input=False)
    halfway = linalg.triangular_solve(low, vector[::-1, None], left_side=True, lower=True)
    return linalg.triangular_solve(low, halfway, left_side=True, lower=True, transpose_a=True)[::-1, 0]


def _step_length(rows: Constraints, raw: Array, along: Array, slope: Array, curvature: Array, skip: Array) -> Array:
    """Where the cost stops falling along a direction: a Newton search, kept inside a bracket.

    It runs to a tolerance, because dry friction makes the slope a staircase on which a fixed count can end uphill.
    `slope` and `curvature` are those of the smooth part of the cost, and `along` is jacobian @ direction.
    """
    drop = rows.stiffness * along
    tolerance = SLOPE_TOLERANCE * jnp.abs(slope - along @ rows.clip(raw))

    def refine(search: _Search) -> _Search:
        trial = raw - search.length * drop
        total_slope = slope + search.length * curvature - along @ rows.clip(trial)
        too_short = jnp.where(total_slope < 0, search.length, search.too_short)
        too_long = jnp.where(total_slope < 0, search.too_long, search.length)
        newton = search.length - total_slope / (curvature + jnp.where(rows.unclipped(trial), drop * along, 0).sum())
        fallback = jnp.minimum((too_short + too_long) / 2, 2 * search.length)
        guess = jnp.where((newton > too_short) & (newton < too_long), newton, fallback)
        found = jnp.abs(total_slope) <= tolerance
        return _Search(jnp.where(found, search.length, guess), too_short, too_long, found, search.tries + 1)

    start = _Search(jnp.float32(1), jnp.float32(0), jnp.float32(jnp.inf), skip, jnp.int32(0))
    return jax.lax.while_loop(lambda s: ~s.found & (s.tries < MAX_ITERATIONS), refine, start).length


def solve(mass: Array, smooth_force: Array, rows: Constraints, guess: Array) -> Array:
    """The acceleration a [dofs] for which mass @ a = smooth_force + jacobian.T @ (the rows' forces at a)."""
    jacobian = rows.jacobian

    def improve(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        a, _, count = carry
        raw, residual = rows.stiffness * (rows.reference - jacobian @ a), mass @ a - smooth_force
        free, force = rows.unclipped(raw), rows.clip(raw)
        hessian = mass + (jacobian.T * jnp.where(free, rows.stiffness, 0)) @ jacobian
        direction = solve_positive_definite(hessian, jacobian.T @ force - residual)
        along = jacobian @ direction

        # The full step is the answer if it gives the forces that the quadratic model predicted. An unchanged set of
        # unclipped rows is not enough: dry friction may jump from one bound to the other.
        full = raw - rows.stiffness * along
        done = ~jnp.any(jnp.abs(rows.clip(full) - jnp.where(free, full, force)) >= FORCE_TOLERANCE)
        length = _step_length(rows, raw, along, direction @ residual, direction @ (mass @ direction), done)
        return a + length * direction, done, count + 1

    start = guess, jnp.bool_(False), jnp.int32(0)
    return jax.lax.while_loop(lambda c: ~c[1] & (c[2] < MAX_ITERATIONS), improve, start)[0]
