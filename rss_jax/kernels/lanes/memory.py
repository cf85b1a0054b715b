"""Arrays that stay in memory, so that a program does not grow with their size.

A `Table` is shared by all worlds. A `stack` holds a vector of worlds for each element. `pick` reads either.
"""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from rss_jax.kernels.lanes.arrays import Aval, Scalars, from_words, word_kinds
from rss_jax.kernels.lanes.simplify import Node, Region, Scalar, node, traced


@dataclasses.dataclass(frozen=True, eq=False)
class Table:
    """An array that is the same for every world. XLA computes it, before the kernel runs, as compute(*sources)."""

    root: Region
    aval: Aval
    compute: Callable[..., Any]
    sources: tuple[Table, ...] | None = ()  # None: compute takes the kernel's shared arguments

    @staticmethod
    def constant(root: Region, value: Any) -> Table:
        return Table(root, jax.ShapeDtypeStruct(value.shape, value.dtype), lambda: value)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.aval.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def memory(self) -> Node:
        return node("table", "m", self, floor=self.root)

    def derive(self, f: Callable[[jax.Array], jax.Array]) -> Table:
        return Table(self.root, jax.eval_shape(f, self.aval), f, (self,))

    def evaluate(self, arguments: Sequence[jax.Array], known: dict[Table, Any]) -> Any:
        if self not in known:
            inputs = arguments if self.sources is None else [x.evaluate(arguments, known) for x in self.sources]
            known[self] = self.compute(*inputs)
        return known[self]


def pick(kind: str, memory: Node, index: Scalar) -> Node:
    """Element `index`, which must be in range and may differ between worlds."""
    return node("gather" if traced(index) else "load", kind, memory, index)


def pick_in_step(kind: str, memory: Node, index: Scalar) -> Node:
    """Element `index`, which all worlds agree on."""
    return node("load", kind, memory, index)


def read_all(memory: Node, aval: Aval) -> Scalars:
    return from_words((pick(kind, memory, i) for i, kind in enumerate(word_kinds(aval))), aval)


def unrolled(x: Scalars | Table) -> Scalars:
    return read_all(x.memory, x.aval) if isinstance(x, Table) else x


def stack(kind: str, scalars: Sequence[Scalar], root: Region) -> Node:
    """Memory that holds the scalars. Those that were read in order from one place stay there."""
    if not any(map(traced, scalars)):
        return as_table(kind, np.array(scalars), root).memory
    source = scalars[0].args[0] if traced(scalars[0]) and scalars[0].op == "load" else None
    if source and all(traced(x) and x.op == "load" and x.args == (source, i) for i, x in enumerate(scalars)):
        return source
    return node("stack", "m", kind, *scalars)


def as_table(kind: str, x: np.ndarray, root: Region) -> Table:
    return Table.constant(root, x.astype("bool" if kind == "b" else kind + "4"))
