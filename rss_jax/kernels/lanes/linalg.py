"""Rules for matrix products and triangular factors. Small ones unroll, so that their zeros fold away."""

import functools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from rss_jax.kernels.lanes.arrays import Scalars, array, each, is_constant
from rss_jax.kernels.lanes.memory import Table, as_table, pick, unrolled
from rss_jax.kernels.lanes.routines import PRODUCT_COLUMNS
from rss_jax.kernels.lanes.rules import Rule, convert
from rss_jax.kernels.lanes.simplify import CAST, Scalar, fold, node, op, traced

MAX_UNROLLED_WEIGHTS = 512  # a shared matrix with more entries that are not zero is multiplied in a loop

Axes = Sequence[int]


def _grouped(x: Any, batch: Axes, contracted: Axes) -> Any:
    """x with three axes: batch, free and contracted."""
    free = [i for i in range(x.ndim) if i not in (*batch, *contracted)]
    shape = [math.prod(x.shape[i] for i in axes) for axes in (batch, free, contracted)]
    return x.transpose(*batch, *free, *contracted).reshape(shape)


def _inner(kind: str, u: Sequence[Scalar], v: Sequence[Scalar]) -> Scalar:
    terms = (op("mul", kind, a, b) for a, b in zip(u, v, strict=True) if a != 0 and b != 0)
    return fold("add", kind, terms, CAST[kind](0))


def _as_weights(x: Scalars | Table, other: Scalars | Table) -> Table | None:
    """x as a table, if it is a large matrix that all worlds share."""
    if x.size <= MAX_UNROLLED_WEIGHTS:
        return None
    if isinstance(x, Table):
        return x
    varying = next(filter(traced, unrolled(other).flat), None)
    if varying and is_constant(x) and np.count_nonzero(x) > MAX_UNROLLED_WEIGHTS:
        return as_table("f", x, varying.region.root)
    return None


def _looped_product(x: Scalars, x_axes: Axes, weights: Table, weight_axes: Axes) -> Scalars:
    """The product [free axes of x, free axes of the weights], with one loop for each row of x."""
    depth = math.prod(weights.shape[i] for i in weight_axes)
    columns = weights.size // depth

    def in_panels(w: Any) -> Any:
        padded = jnp.pad(_grouped(w, (), weight_axes)[0].astype(jnp.float32), ((0, -columns % PRODUCT_COLUMNS), (0, 0)))
        return padded.reshape(-1, PRODUCT_COLUMNS, depth).swapaxes(1, 2)

    panels = weights.derive(in_panels)
    rows = []
    for row in _grouped(each(functools.partial(convert, "f"), x), (), x_axes)[0]:
        held = node("stack", "m", "f", *row, floor=weights.root)
        product = node("product", "m", held, panels.memory, depth, panels.shape[0])
        rows.append([pick("f", product, j) for j in range(columns)])
    return array(rows)


def _dot(kind: str, x: Scalars | Table, y: Scalars | Table, dimension_numbers: Any, **_: Any) -> Scalars:
    (x_axes, y_axes), (x_batch, y_batch) = dimension_numbers
    if kind == "f" and not x_batch:
        if weights := _as_weights(y, x):
            return _looped_product(unrolled(x), x_axes, weights, y_axes)
        if weights := _as_weights(x, y):
            return _looped_product(unrolled(y), y_axes, weights, x_axes).T
    left, right = (each(functools.partial(convert, kind), unrolled(z)) for z in (x, y))  # their types may differ
    batches = zip(_grouped(left, x_batch, x_axes).tolist(), _grouped(right, y_batch, y_axes).tolist(), strict=True)
    return array([_inner(kind, u, v) for us, vs in batches for u in us for v in vs])


def _remainder(start: Scalar, u: Iterable[Scalar], v: Iterable[Scalar]) -> Scalar:
    return fold("sub", "f", (op("mul", "f", a, b) for a, b in zip(u, v, strict=True)), start)


def _over(x: Scalar, pivot: Scalar) -> Scalar:
    return op("mul", "f", x, op("div", "f", 1.0, pivot))  # one division for each pivot


def _cholesky(_: str, a: Scalars) -> Scalars:
    factors = np.full(a.shape, 0.0, object)
    for batch in np.ndindex(a.shape[:-2]):
        low = factors[batch]
        for j in range(len(low)):
            for i in range(j, len(low)):
                rest = _remainder(a[batch][i, j], low[i, :j], low[j, :j])
                low[i, j] = op("sqrt", "f", rest) if i == j else _over(rest, low[j, j])
    return factors


def _triangular_solve(
    _: str, a: Scalars, b: Scalars, left_side: bool, lower: bool, transpose_a: bool, unit_diagonal: bool, **__: Any
) -> Scalars:
    if transpose_a == left_side:
        a, lower = a.swapaxes(-1, -2), not lower
    order = list(range(a.shape[-1]))[:: 1 if lower else -1]
    solution = b.copy()
    for batch in np.ndindex(a.shape[:-2]):
        matrix = a[batch]
        for x in solution[batch].reshape(len(matrix), -1).T if left_side else solution[batch]:
            for done, i in enumerate(order):
                rest = _remainder(x[i], matrix[i, order[:done]], x[order[:done]])
                x[i] = rest if unit_diagonal else _over(rest, matrix[i, i])
    return solution


RULES: dict[str, Rule] = {"dot_general": _dot, "cholesky": _cholesky, "triangular_solve": _triangular_solve}
