"""The interpreter: runs a jaxpr over arrays of scalars, which leaves a scalar graph behind."""

import dataclasses
import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.extend import core, source_info_util

from rss_jax.kernels.lanes import indexing, linalg, loops, prng, rules
from rss_jax.kernels.lanes.arrays import (
    Aval,
    Scalars,
    array,
    constants,
    each,
    is_constant,
    is_key,
    kind_of,
    supported,
    to_words,
    word_kinds,
)
from rss_jax.kernels.lanes.functions import EXPANSIONS
from rss_jax.kernels.lanes.loops import Value
from rss_jax.kernels.lanes.memory import Table, read_all, unrolled
from rss_jax.kernels.lanes.simplify import Key, Node, Region, Scalar, node, traced

MAX_ELEMENTS = 2**18  # in any one array of one world; each is a node of the graph
MAX_FOLDED_CONSTANT = 2**14  # a constant with more entries than this is a table
SMALL_TABLE = 64  # work that spreads a table this small over a larger array stays in the kernel, where zeros fold

_RULES = rules.RULES | indexing.RULES | linalg.RULES | prng.RULES
_TABLE_OPERANDS = {"gather": 1, "dynamic_slice": 1, "dot_general": 2}  # how many leading operands may stay in memory
_CALLS = {"jit": "jaxpr", "closed_call": "call_jaxpr", "remat2": "jaxpr", "checkpoint": "jaxpr",
          "custom_jvp_call": "call_jaxpr", "custom_vjp_call": "call_jaxpr", "custom_vmap_call": "call"}  # fmt: skip


@dataclasses.dataclass(frozen=True)
class Graph:
    """A kernel as scalars: the kind and the words of each output."""

    root: Region
    outputs: list[tuple[str, list[Scalar]]]


def build_graph(jaxpr: Any, shared: int) -> Graph:
    """Traces a closed jaxpr whose first `shared` inputs are the same for all worlds."""
    root = Region()
    inputs: list[Value] = [
        Table(root, aval, functools.partial(lambda i, *arguments: arguments[i], i), None)
        for i, aval in enumerate(jaxpr.in_avals[:shared])
    ]
    for i, aval in enumerate(jaxpr.in_avals[shared:]):
        _check_size(aval, "an argument")
        inputs.append(read_all(node("input", "m", i, len(word_kinds(aval)), floor=root), aval))
    with np.errstate(all="ignore"):
        results = interpret(jaxpr, inputs, root)
    kinds = ["u" if is_key(aval) else kind_of(aval) for aval in jaxpr.out_avals]
    return Graph(root, [(kind, to_words(unrolled(y))) for kind, y in zip(kinds, results, strict=True)])


def interpret(closed: Any, inputs: Sequence[Value], region: Region) -> list[Value]:
    jaxpr = getattr(closed, "jaxpr", closed)
    known = [_constant(x, region) for x in getattr(closed, "consts", ())]
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*known, *inputs], strict=True))

    def read(variable: Any) -> Value:
        if isinstance(variable, core.Literal):
            return _constant(np.asarray(variable.val, variable.aval.dtype), region)  # type: ignore[attr-defined]
        return values[variable]

    for equation in jaxpr.eqns:
        results = _apply(equation, [read(variable) for variable in equation.invars], region)
        for variable, y in zip(equation.outvars, results, strict=True):
            values[variable] = y if isinstance(y, Table) else array(y).reshape(variable.aval.shape)
    return [read(variable) for variable in jaxpr.outvars]


def _constant(x: Any, region: Region) -> Value:
    x = x if hasattr(x, "dtype") and is_key(x) else np.asarray(x, jax.typeof(x).dtype)
    return Table.constant(region.root, x) if x.size > MAX_FOLDED_CONSTANT else constants(x)


def _check_size(aval: Aval, what: str) -> None:
    if math.prod(aval.shape) > MAX_ELEMENTS:
        raise NotImplementedError(
            f"{what} has shape {aval.shape} in each world, and lane_map's limit is {MAX_ELEMENTS:,} elements. "
            "Pass a table that all worlds share with in_axes=None, or use jax.vmap."
        )


def _apply(equation: Any, xs: list[Value], region: Region) -> Sequence[Any]:
    name, params = equation.primitive.name, equation.params
    if name in _CALLS:
        return interpret(params[_CALLS[name]], xs, region)
    if equation.effects and name not in loops.RULES:
        raise NotImplementedError(f"lane_map cannot run {_describe(equation)}, which has side effects")
    if _belongs_outside(equation, xs):
        return _hoist(equation, xs, region)
    for variable in equation.outvars:
        _check_size(variable.aval, f"the result of {name}")
    if not all(supported(variable.aval) for variable in (*equation.invars, *equation.outvars)):
        return _without_rule(equation, list(map(unrolled, xs)), region)
    if name in loops.RULES:
        return loops.RULES[name](interpret, region, *xs, **params)
    if name in _RULES:
        operands = [x if i < _TABLE_OPERANDS.get(name, 0) else unrolled(x) for i, x in enumerate(xs)]
        result = _RULES[name](kind_of(equation.outvars[0].aval), *operands, **params)
        return result if equation.primitive.multiple_results else [result]
    if name == "pow" and all(not traced(n) and float(n).is_integer() for n in unrolled(xs[1]).flat):
        return [each(lambda x, n: rules.whole_power("f", x, int(n)), *map(unrolled, xs))]
    if name in EXPANSIONS:
        shapes = tuple(jax.ShapeDtypeStruct(v.aval.shape, v.aval.dtype) for v in equation.invars)
        return interpret(_expansion(name, shapes, tuple(params.items())), list(map(unrolled, xs)), region)
    return _without_rule(equation, list(map(unrolled, xs)), region)


@functools.lru_cache(maxsize=256)
def _expansion(name: str, shapes: tuple[Aval, ...], params: tuple[tuple[str, Any], ...]) -> Any:
    with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
        return jax.make_jaxpr(functools.partial(EXPANSIONS[name], **dict(params)))(*shapes)


def _belongs_outside(equation: Any, xs: list[Value]) -> bool:
    """Whether an equation only turns tables into other tables, which XLA can do once for all worlds."""
    sizes = [x.size for x in xs if isinstance(x, Table)]
    results = [math.prod(variable.aval.shape) for variable in equation.outvars]
    large = max(results, default=0) > MAX_FOLDED_CONSTANT
    if not (sizes or large) or equation.effects or equation.primitive.name == "pvary":
        return False
    if not all(isinstance(x, Table) or is_constant(x) for x in xs):
        return False
    return large or max(sizes) > SMALL_TABLE or max(results, default=0) <= max(sizes)


def _bind(equation: Any, *operands: Any) -> Sequence[Any]:
    results = equation.primitive.bind(*operands, **equation.params)
    return results if equation.primitive.multiple_results else [results]


def _hoist(equation: Any, xs: list[Value], region: Region) -> list[Table]:
    sources = tuple(
        x if isinstance(x, Table) else Table.constant(region.root, x.astype(variable.aval.dtype))
        for x, variable in zip(xs, equation.invars, strict=True)
    )
    results = Table(region.root, None, functools.partial(_bind, equation), sources)
    return [Table(region.root, v.aval, operator.itemgetter(i), (results,)) for i, v in enumerate(equation.outvars)]


def _without_rule(equation: Any, xs: list[Scalars], region: Region) -> list[Any]:
    """Any primitive can be run on constants. Otherwise it is an error, but only if an output needs it."""
    if all(map(is_constant, xs)) and not any(is_key(variable.aval) for variable in equation.outvars):
        with jax.core.eval_context():
            operands = [x.astype(variable.aval.dtype) for x, variable in zip(xs, equation.invars, strict=True)]
            return [constants(y) for y in _bind(equation, *operands)]

    def placeholder(aval: Aval) -> Scalars:
        kind = kind_of(aval) if supported(aval) and not is_key(aval) else "u"
        missing = Node("unsupported", kind, (_describe(equation),), region)
        return np.full(aval.shape, Key(missing, missing) if is_key(aval) else missing, object)

    return [placeholder(variable.aval) for variable in equation.outvars]


def _describe(equation: Any) -> str:
    types = ", ".join(sorted({str(variable.aval.dtype) for variable in (*equation.invars, *equation.outvars)}))
    return f"{equation.primitive.name} on {types}, from {source_info_util.summarize(equation.source_info)}"
