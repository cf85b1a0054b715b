"""Rules for reading and writing at an index.

A constant index costs nothing. A traced one becomes a chain of selects or, among many places, a real gather.
"""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from rss_jax.kernels.lanes.arrays import Scalars, each
from rss_jax.kernels.lanes.memory import Table, pick, stack, unrolled
from rss_jax.kernels.lanes.rules import Rule, select_case
from rss_jax.kernels.lanes.simplify import CAST, Node, Scalar, fold, op, select, traced

MAX_SELECTS = 24  # about where one gather from memory becomes cheaper

Shape = Sequence[int]
Start = Sequence[Scalar]


def _signed(index: Scalar) -> Scalar:
    return op("convert", "i", op("min", "u", index, 2**31 - 1)) if traced(index) and index.kind == "u" else index


def _clamp(index: Scalar, last: int) -> Scalar:
    if not traced(index):
        return min(max(index, 0), last)
    return op("min", "i", op("max", "i", _signed(index), 0), last) if last else 0


def _inside(shape: Shape, start: Start, sizes: Shape) -> Scalar:
    clamped = (op("eq", "b", _signed(i), _clamp(i, n - size)) for n, i, size in zip(shape, start, sizes, strict=True))
    return fold("and", "b", clamped, True)


def _at(kind: str, shape: Shape, start: Start, sizes: Shape, f: Callable[[Any], Scalars]) -> Scalars:
    """f(slices) for the window at start, clamped to fit, by trying every place that a traced start can take."""
    for axis, index in enumerate(start):
        if traced(index):
            places = range(shape[axis] - sizes[axis] + 1)
            options = np.stack([_at(kind, shape, [*start[:axis], k, *start[axis + 1 :]], sizes, f) for k in places], -1)
            chosen = [select_case(kind, _signed(index), *line) for line in options.reshape(-1, len(places))]
            return np.array(chosen, object).reshape(options.shape[:-1])
    corner = [_clamp(i, n - size) for i, n, size in zip(start, shape, sizes, strict=True)]
    return f((*(slice(i, i + size) for i, size in zip(corner, sizes, strict=True)), ...))


def window_reader(kind: str, x: Scalars | Table, sizes: Shape) -> Callable[[Start], Scalars]:
    """Returns a function from a start to the window of x there."""
    source = unrolled(x) if kind == "k" else x

    @functools.cache
    def memory(root: Any) -> Node:
        return source.memory if isinstance(source, Table) else stack(kind, list(source.flat), root)

    def read(start: Start) -> Scalars:
        slack = [n - size for n, size in zip(x.shape, sizes, strict=True)]
        places = math.prod(last + 1 for last, i in zip(slack, start, strict=True) if traced(i))
        if not isinstance(source, Table) and (places <= MAX_SELECTS or kind == "k"):
            return _at(kind, x.shape, start, sizes, source.__getitem__)
        strides = [math.prod(x.shape[axis + 1 :]) for axis in range(len(sizes))]
        terms = (op("mul", "i", _clamp(i, last), stride) for i, last, stride in zip(start, slack, strides, strict=True))
        first = fold("add", "i", terms, 0)
        held = memory(first.region.root if traced(first) else None)
        offsets = np.tensordot(strides, np.indices(sizes), 1)
        return each(lambda offset: pick(kind, held, op("add", "i", first, int(offset))), offsets)

    return read


def _write(kind: str, x: Scalars, start: Start, patch: Scalars, combine: str | None = None) -> Scalars:
    def written(window: Any) -> Scalars:
        y = x.copy()
        y[window] = each(functools.partial(op, combine, kind), x[window], patch) if combine else patch
        return y

    return _at(kind, x.shape, start, patch.shape, written)


def _starts(
    ndim: int, indices: Scalars, axes: Shape, batch_axes: Shape, index_batch_axes: Shape
) -> Iterator[tuple[Any, Start]]:
    """Yields each position in the batch of indices, with the start of its window."""
    for position in np.ndindex(indices.shape[:-1]):
        start = dict(zip(axes, indices[position], strict=True))
        start |= {axis: position[other] for axis, other in zip(batch_axes, index_batch_axes, strict=True)}
        yield position, [start.get(axis, 0) for axis in range(ndim)]


def _gather(
    kind: str, x: Scalars | Table, indices: Scalars, dimension_numbers: Any, slice_sizes: Shape, mode: Any,
    fill_value: Any, **_: Any,
) -> Scalars:  # fmt: skip
    n, read = dimension_numbers, window_reader(kind, x, slice_sizes)
    window = [s for i, s in enumerate(slice_sizes) if i not in (*n.collapsed_slice_dims, *n.operand_batching_dims)]
    result = np.empty((*indices.shape[:-1], *window), object)
    axes = n.start_index_map, n.operand_batching_dims, n.start_indices_batching_dims
    for position, start in _starts(len(x.shape), indices, *axes):
        part = read(start).reshape(window)
        keep = mode.name != "FILL_OR_DROP" or kind == "k" or _inside(x.shape, start, slice_sizes)
        if keep is not True:
            part = each(functools.partial(select, kind, keep), part, np.array(CAST[kind](fill_value), object))
        result[(*position, ...)] = part
    return np.moveaxis(result, range(indices.ndim - 1, result.ndim), n.offset_dims)


def _scatter(
    combine: str | None, kind: str, x: Scalars, indices: Scalars, updates: Scalars, dimension_numbers: Any, mode: Any,
    **_: Any,
) -> Scalars:  # fmt: skip
    """A write out of range is dropped, not clamped. jnp.insert, and so every hinge's quaternion, relies on that."""
    n = dimension_numbers
    updates = np.moveaxis(updates, n.update_window_dims, range(indices.ndim - 1, updates.ndim))
    axes = n.scatter_dims_to_operand_dims, n.operand_batching_dims, n.scatter_indices_batching_dims
    for position, start in _starts(x.ndim, indices, *axes):
        patch = np.expand_dims(updates[(*position, ...)], (*n.inserted_window_dims, *n.operand_batching_dims))
        keep = mode.name == "CLIP" or _inside(x.shape, start, patch.shape)
        written = _write(kind, x, start, patch, combine)
        x = written if keep is True else each(functools.partial(select, kind, keep), written, x)
    return x


RULES: dict[str, Rule] = {
    "gather": _gather,
    "dynamic_slice": lambda kind, x, *at, slice_sizes: window_reader(kind, x, slice_sizes)([i.item() for i in at]),
    "dynamic_update_slice": lambda kind, x, patch, *at: _write(kind, x, [i.item() for i in at], patch),
    "scatter": functools.partial(_scatter, None),
    **{f"scatter-{name}": functools.partial(_scatter, name) for name in ("add", "sub", "mul", "max", "min")},
}
