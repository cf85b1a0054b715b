"""Rules for the primitives that work element by element, reduce, or only move elements.

A rule takes (the kind of the first result, *operands, **parameters). The interpreter reshapes what it returns.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rss_jax.kernels.lanes.arrays import Scalars, array, each
from rss_jax.kernels.lanes.simplify import CAST, COMPARISONS, Scalar, bitcast, fold, op, select, traced

Rule = Callable[..., Any]

_INTEGER_RANGE = {"i": (-(2**31), 2**31 - 1), "u": (0, 2**32 - 1)}


def scalar_rule(f: Callable[..., Scalar]) -> Rule:
    """The rule that applies f(kind, *scalars) to each element."""
    return lambda kind, *xs, **_: each(functools.partial(f, kind), *xs)


def convert(kind: str, x: Scalar) -> Scalar:
    """As XLA converts: a float saturates an integer, and NaN becomes 0. LLVM leaves both undefined."""
    if kind not in _INTEGER_RANGE or not (x.kind == "f" if traced(x) else type(x) is float):
        return op("convert", kind, x)
    low, high = _INTEGER_RANGE[kind]
    inside = op("and", "b", op("gt", "b", x, float(low)), op("lt", "b", x, high + 1.0))
    outside = select(kind, op("gt", "b", x, 0.0), high, select(kind, op("lt", "b", x, 0.0), low, 0))
    return select(kind, inside, op("convert", kind, select("f", inside, x, 0.0)), outside)


def _divide(name: str, kind: str, x: Scalar, y: Scalar) -> Scalar:
    """Integer division by zero, or of the lowest integer by -1, would stop the process. XLA defines both."""
    if kind == "f":
        return op(name, kind, x, y)
    by_zero = op("eq", "b", y, 0)
    overflow = kind == "i" and op("and", "b", op("eq", "b", x, -(2**31)), op("eq", "b", y, -1))
    result = op(name, kind, x, select(kind, op("or", "b", by_zero, overflow), 1, y))
    return select(kind, by_zero, CAST[kind](-1) if name == "div" else x, result)


def _shift(name: str, kind: str, x: Scalar, count: Scalar) -> Scalar:
    inside = op("lt", "b", op("convert", "u", count), 32)
    shifted = op(name, kind, x, select(kind, inside, count, 31))
    return shifted if name == "ashr" else select(kind, inside, shifted, 0)


def _abs(kind: str, x: Scalar) -> Scalar:
    return op("abs", kind, x) if kind == "f" else op("max", kind, x, op("neg", kind, x))


def whole_power(kind: str, x: Scalar, exponent: int) -> Scalar:
    if exponent < 0:
        return op("div", kind, CAST[kind](1), whole_power(kind, x, -exponent))
    if exponent == 0:
        return CAST[kind](1)
    half = whole_power(kind, x, exponent // 2)
    return op("mul", kind, op("mul", kind, half, half), x if exponent % 2 else CAST[kind](1))


def select_case(kind: str, which: Scalar, *cases: Scalar) -> Scalar:
    if traced(which) and which.kind == "b":
        return select(kind, which, cases[1], cases[0])
    result = cases[0]
    for k in range(1, len(cases)):
        result = select(kind, op("ge", "b", which, k), cases[k], result)
    return result


def _lines(x: Scalars, axes: Sequence[int]) -> list[list[Scalar]]:
    """One list for each result of a reduction over the axes."""
    kept = [i for i in range(x.ndim) if i not in axes]
    shape = [math.prod(x.shape[i] for i in part) for part in (kept, axes)]
    return x.transpose(*kept, *axes).reshape(shape).tolist()


def _reduction(name: str) -> Rule:
    def rule(kind: str, x: Scalars, axes: Sequence[int], **_: Any) -> list[Scalar]:
        empty = CAST[kind]({"mul": 1, "and": -1}.get(name, 0))
        return [fold(name, kind, line[1:], line[0]) if line else empty for line in _lines(x, axes)]

    return rule


def _cumulative(name: str) -> Rule:
    def rule(kind: str, x: Scalars, axis: int, reverse: bool) -> Scalars:
        step, combine = -1 if reverse else 1, functools.partial(op, name, kind)
        lines = [list(itertools.accumulate(line[::step], combine))[::step] for line in _lines(x, [axis])]
        return np.moveaxis(array(lines).reshape(np.moveaxis(x, axis, -1).shape), -1, axis)

    return rule


def _kind_among(*scalars: Scalar) -> str:
    return next((x.kind for x in scalars if traced(x)), "f" if type(scalars[0]) is float else "i")


def _is_nan(x: Scalar) -> Scalar:
    return _kind_among(x) == "f" and op("ne", "b", x, x)


def _precedes(order: str, a: Scalar, b: Scalar, nan_first: bool) -> Scalar:
    """Whether a comes strictly before b, when NaN is at one end."""
    nan, number = (a, b) if nan_first else (b, a)
    return op("or", "b", op(order, "b", a, b), op("and", "b", _is_nan(nan), op("xor", "b", _is_nan(number), True)))


def _arg_extreme(order: str, kind: str, x: Scalars, axes: Sequence[int], **_: Any) -> list[Scalar]:
    def index_of_best(line: list[Scalar]) -> Scalar:
        best, index, value_kind = line[0], 0, _kind_among(*line)
        for k, value in enumerate(line[1:], 1):
            wins = _precedes(order, value, best, nan_first=True)
            best, index = select(value_kind, wins, value, best), select(kind, wins, k, index)
        return index

    return [index_of_best(line) for line in _lines(x, axes)]


def _sorted_along(operands: Sequence[Scalars], axis: int, num_keys: int, order: str) -> list[Scalars]:
    """Odd-even transposition sort, which is stable because it swaps only neighbours."""
    kinds = [_kind_among(*x.flat) for x in operands]
    xs = [np.moveaxis(x, axis, 0).copy() for x in operands]
    length, before = len(xs[0]), functools.partial(_precedes, order, nan_first=order == "gt")
    for sweep in range(length):
        left, right = slice(sweep % 2, length - 1, 2), slice(sweep % 2 + 1, length, 2)
        swap = array(False)
        for key in reversed(xs[:num_keys]):
            swap = each(lambda a, b, s: op("or", "b", before(b, a), select("b", before(a, b), False, s)),
                        key[left], key[right], swap)  # fmt: skip
        for x, kind in zip(xs, kinds, strict=True):
            choose = functools.partial(select, kind)
            x[left], x[right] = each(choose, swap, x[right], x[left]), each(choose, swap, x[left], x[right])
    return [np.moveaxis(x, 0, axis) for x in xs]


def _top_k(_: str, x: Scalars, k: int, axis: int = -1, **__: Any) -> list[Scalars]:
    places = np.indices(x.shape)[axis].astype(object)
    return [y.take(range(k), axis) for y in _sorted_along([x, places], axis, 1, "gt")]


def _broadcast(_: str, x: Scalars, shape: Sequence[int], broadcast_dimensions: Sequence[int], **__: Any) -> Scalars:
    new_axes = [i for i in range(len(shape)) if i not in broadcast_dimensions]
    return np.broadcast_to(np.expand_dims(x, new_axes), shape)


def _pad(_: str, x: Scalars, filler: Scalars, padding_config: Sequence[tuple[int, int, int]]) -> Scalars:
    for axis, (low, high, between) in enumerate(padding_config):
        x = np.moveaxis(x, axis, 0)
        places = low + np.arange(len(x)) * (between + 1)
        y = np.full((low + high + len(x) + max(len(x) - 1, 0) * between, *x.shape[1:]), filler.item(), object)
        kept = (places >= 0) & (places < len(y))
        y[places[kept]] = x[kept]
        x = np.moveaxis(y, 0, axis)
    return x


def _slice(
    _: str, x: Scalars, start_indices: Sequence[int], limit_indices: Sequence[int], strides: Sequence[int] | None
) -> Scalars:
    window: Any = (*map(slice, start_indices, limit_indices, strides or [1] * x.ndim, strict=True), ...)
    return x[window]


_DIRECT = (*COMPARISONS, "add", "sub", "mul", "neg", "and", "or", "xor", "max", "min", "sqrt", "floor", "ceil")
_SHIFTS = {"shift_left": "shl", "shift_right_logical": "lshr", "shift_right_arithmetic": "ashr"}
_COMBINERS = {"sum": "add", "prod": "mul", "max": "max", "min": "min"}
_IDENTITIES = ("squeeze", "copy", "copy_p", "stop_gradient", "pvary", "name", "random_clone")

RULES: dict[str, Rule] = {
    **{name: scalar_rule(functools.partial(op, name)) for name in _DIRECT},
    **{name: scalar_rule(functools.partial(_divide, name)) for name in ("div", "rem")},
    **{name: scalar_rule(functools.partial(_shift, short)) for name, short in _SHIFTS.items()},
    **{f"reduce_{name}": _reduction(combine) for name, combine in _COMBINERS.items()},
    **{f"reduce_{name}": _reduction(name) for name in ("and", "or", "xor")},
    **{f"cum{name}": _cumulative(combine) for name, combine in _COMBINERS.items()},
    **dict.fromkeys(_IDENTITIES, lambda _, x, **__: x),
    "add_any": scalar_rule(functools.partial(op, "add")),
    "abs": scalar_rule(_abs),
    "not": scalar_rule(lambda kind, x: op("xor", kind, x, CAST[kind](-1))),
    "square": scalar_rule(lambda kind, x: op("mul", kind, x, x)),
    "integer_pow": lambda kind, x, y: each(lambda a: whole_power(kind, a, y), x),
    "convert_element_type": scalar_rule(convert),
    "bitcast_convert_type": scalar_rule(bitcast),
    "select_n": scalar_rule(select_case),
    "argmax": functools.partial(_arg_extreme, "gt"),
    "argmin": functools.partial(_arg_extreme, "lt"),
    "sort": lambda _, *xs, dimension, num_keys, **__: _sorted_along(xs, dimension, num_keys, "lt"),
    "top_k": _top_k,
    "iota": lambda kind, shape, dimension, **_: each(CAST[kind], np.indices(shape)[dimension]),
    "broadcast_in_dim": _broadcast,
    "reshape": lambda _, x, dimensions, **__: x.transpose(dimensions) if dimensions else x,
    "transpose": lambda _, x, permutation: x.transpose(permutation),
    "rev": lambda _, x, dimensions: np.flip(x, dimensions),
    "tile": lambda _, x, reps: np.tile(x, reps),
    "pad": _pad,
    "slice": _slice,
    "concatenate": lambda _, *xs, dimension: np.concatenate(xs, dimension),
    "stack": lambda _, *xs, axis: np.stack(xs, axis),
    "split": lambda _, x, sizes, axis: np.split(x, np.cumsum(sizes)[:-1], axis),
    "unstack": lambda _, x, axis: list(np.moveaxis(x, axis, 0)),
}
