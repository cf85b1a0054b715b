"""`lane_map`: the interface of `jax.vmap`, over a compiled kernel."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend import core

from rss_jax.kernels.lanes import call, cuda
from rss_jax.kernels.lanes.arrays import Aval, is_key
from rss_jax.kernels.lanes.cache import Target
from rss_jax.kernels.lanes.emit import Kernel, emit
from rss_jax.kernels.lanes.memory import Table
from rss_jax.kernels.lanes.trace import build_graph

Arrays = Sequence[jax.Array]


def _encode(x: jax.Array) -> jax.Array:
    """A kernel's buffers hold 32-bit words."""
    return jax.random.key_data(x) if is_key(x) else x.astype(jnp.uint32) if x.dtype == bool else x


def _decode(words: jax.Array, aval: Aval) -> jax.Array:
    return jax.random.wrap_key_data(words) if is_key(aval) else words.astype(aval.dtype)


def _varying_axes(x: jax.Array) -> frozenset[str]:
    return jax.typeof(x).manual_axis_type.varying


def _vary_over(axes: frozenset[str], x: jax.Array) -> jax.Array:
    """Under shard_map, a foreign call's operands and results must all be declared to vary over the same axes."""
    missing = tuple(axes - _varying_axes(x))
    return jax.lax.pcast(x, missing, to="varying") if missing else x


@dataclasses.dataclass(frozen=True)
class Program:
    """One world's jaxpr, whose shared inputs come first, and its kernel."""

    jaxpr: Any
    kernel: Kernel
    launch: Callable[..., Arrays]

    def run(self, shared: Arrays, batched: Arrays) -> list[jax.Array]:
        worlds, avals = len(batched[0]), self.jaxpr.out_avals
        known: dict[Table, Any] = {}
        operands = [
            _encode(x.evaluate(shared, known) if isinstance(x, Table) else batched[x]) for x in self.kernel.operands
        ]
        axes = frozenset().union(*map(_varying_axes, [*shared, *batched]))
        shapes = [jax.eval_shape(_encode, jax.ShapeDtypeStruct((worlds, *a.shape), a.dtype)) for a in avals]
        results = self.launch(shapes, *(_vary_over(axes, x) for x in operands))
        return [_decode(_vary_over(axes, y), aval) for y, aval in zip(results, avals, strict=True)]

    def run_with_xla(self, shared: Arrays, batched: Arrays) -> list[jax.Array]:
        return jax.vmap(functools.partial(core.jaxpr_as_fun(self.jaxpr), *shared))(*batched)

    def __call__(self, shared: Arrays, batched: Arrays) -> list[jax.Array]:
        """Runs the kernel. Under differentiation, `jax.vmap` of the same jaxpr takes its place."""
        if not self.jaxpr.out_avals or not len(batched[0]):
            return self.run_with_xla(shared, batched)
        run = jax.custom_jvp(self.run)
        run.defjvp(lambda primals, tangents: jax.jvp(self.run_with_xla, primals, tangents))
        return run(shared, batched)


def _trace(f: Callable[..., Any], arguments: Sequence[Any]) -> tuple[Any, list[jax.Array], Any]:
    """The jaxpr of f, the traced values that f closes over, which become its first inputs, and the result's tree."""
    closed, shapes = jax.make_jaxpr(f, return_shape=True)(*arguments)
    captured: list[Any] = [x for x in closed.consts if isinstance(x, jax.core.Tracer)]

    def opened(values: Arrays, *inputs: Any) -> Any:
        given = iter(values)
        constants = [next(given) if isinstance(x, jax.core.Tracer) else x for x in closed.consts]
        return jax.core.eval_jaxpr(closed.jaxpr, constants, *jax.tree.leaves(inputs))

    return jax.make_jaxpr(opened)(captured, *arguments) if captured else closed, captured, jax.tree.structure(shapes)


def _axis_of_each_leaf(axes: Any, tree: Any, name: str) -> list[int | None]:
    def spread(axis: int | None, subtree: Any) -> list[int | None]:
        return [axis] * len(jax.tree.leaves(subtree))

    structure: Any
    flat, structure = jax.tree.flatten(axes, is_leaf=lambda axis: axis is None)
    try:
        subtrees = structure.flatten_up_to(tree)
    except ValueError as error:
        raise ValueError(f"lane_map's {name} must be a prefix of the tree that it describes: {error}") from None
    return [axis for pair in zip(flat, subtrees, strict=True) for axis in spread(*pair)]


def _one_world(x: jax.Array) -> Aval:
    aval = jax.typeof(x)
    return aval.update(shape=aval.shape[1:], sharding=aval.sharding.update(spec=jax.P()))


def lane_map(
    f: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0, *, target: Target | None = None
) -> Callable[..., Any]:
    """As `jax.vmap`, but compiled to one kernel in which each vector lane, or CUDA thread, runs one element.

    It suits long chains of small operations, such as a physics step. The result works inside `jit`, `scan`, `vmap`
    and `shard_map`, and can be differentiated. It differs from `jax.vmap` by rounding, and in that x * 0 and 0 / x
    are 0 for a constant 0, whatever x is. docs/engine.md lists the limits.

    Args:
        f: a pure function of pytrees of float32, int32, uint32, bool or PRNG keys.
        in_axes: the axis to map in each positional argument, or None for one that the whole batch shares.
            Keyword arguments are mapped over their first axis.
        out_axes: where the mapped axis goes in each result.
        target: the processor to compile for; by default, that of JAX's default device.
    """
    target = target or Target.default()
    in_axes = tuple(in_axes) if isinstance(in_axes, list) else in_axes
    programs: dict[Any, tuple[Program, Any]] = {}

    @functools.wraps(f)
    def mapped(*args: Any, **kwargs: Any) -> Any:
        tree: Any
        leaves, tree = jax.tree.flatten((args, kwargs))
        axes = _axis_of_each_leaf((in_axes, 0), (args, kwargs), "in_axes")
        shared = [x for x, axis in zip(leaves, axes, strict=True) if axis is None]
        batched = [jnp.moveaxis(x, axis, 0) for x, axis in zip(leaves, axes, strict=True) if axis is not None]
        if len(sizes := {len(x) for x in batched}) != 1:
            raise ValueError(f"lane_map needs mapped axes of one size, and was given sizes {sorted(sizes)}")

        def one_world(shared: Arrays, own: Arrays) -> Any:
            common, mine = iter(shared), iter(own)
            positional, named = tree.unflatten([next(common if axis is None else mine) for axis in axes])
            return f(*positional, **named)

        avals = tuple(map(jax.typeof, shared)), tuple(map(_one_world, batched))
        captured: list[jax.Array] = []
        if (tree, avals) in programs:
            program, result_tree = programs[tree, avals]
        else:
            jaxpr, captured, result_tree = _trace(one_world, avals)
            kernel = emit(build_graph(jaxpr, len(captured) + len(shared)), target.width)
            program = Program(jaxpr, kernel, (cuda if target.is_cuda else call).load(kernel, target))
            if not captured:
                programs[tree, avals] = program, result_tree

        results = program([*captured, *shared], batched)
        places = _axis_of_each_leaf(out_axes, result_tree.unflatten(results), "out_axes")
        if None in places:
            raise ValueError("lane_map maps every result, so out_axes cannot hold None")
        return result_tree.unflatten([jnp.moveaxis(y, 0, axis or 0) for y, axis in zip(results, places, strict=True)])

    return jax.jit(mapped)
