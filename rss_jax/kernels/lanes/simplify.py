"""The scalar graph. `op` is the only way to compute, and it folds and shares as the graph grows.

A scalar is a Python constant or a `Node`. Its kind is one of NumPy's letters: f, i, u (32 bits each) or b.
Nodes of kind m stand for memory.
"""

import ctypes
import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np


class Region:
    """Code that runs together: the kernel's body for one block of worlds, or the body of a loop."""

    def __init__(self, parent: Region | None = None) -> None:
        self.depth: int = parent.depth + 1 if parent else 0
        self.root: Region = parent.root if parent else self
        self.nodes: dict[tuple[Any, ...], Node] = {}
        self.active: Scalar = parent.active if parent else True  # the lanes whose results will be used
        self.exits: list[Node] = []  # a loop's carries and stores; the first says whether to go round again


class Node:
    """One operation on a vector of worlds."""

    __slots__ = ("args", "kind", "op", "order", "region")
    _counter = itertools.count()

    def __init__(self, op: str, kind: str, args: tuple[Any, ...], region: Region) -> None:
        self.op, self.kind, self.args, self.region = op, kind, args, region
        self.order = next(Node._counter)


type Scalar = Any  # a Node, float, int or bool


def traced(x: Scalar) -> bool:
    return type(x) is Node


def same(a: Scalar, b: Scalar) -> bool:
    return a is b or (type(a) is not Node and type(b) is not Node and a == b)


CAST: dict[str, Callable[[Any], Scalar]] = {
    "f": lambda x: ctypes.c_float(x).value,
    "i": lambda x: (int(x) + 2**31) % 2**32 - 2**31,
    "u": lambda x: int(x) % 2**32,
    "b": bool,
}
COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
_EVALUATE: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in (*COMPARISONS, "add", "sub", "mul", "neg", "abs", "xor")},
    **{name: getattr(np, name) for name in ("sqrt", "floor", "ceil")},
    "and": operator.and_,
    "or": operator.or_,
    "max": np.maximum,
    "min": np.minimum,
    "div": np.divide,
    "rem": np.fmod,
    "shl": operator.lshift,
    "lshr": lambda x, n: x % 2**32 >> n,
    "ashr": lambda x, n: CAST["i"](x) >> n,
    "convert": lambda x: x,
}
# For each commutative operation, the constant that changes nothing.
_NEUTRAL = {"add": 0, "mul": 1, "or": 0, "xor": 0, "and": None, "max": -math.inf, "min": math.inf}


def node(name: str, kind: str, *args: Any, floor: Region | None = None) -> Node:
    """The one node for name(*args).

    It lives in the deepest region of its arguments (and `floor`), which hoists invariants out of loops.
    """
    region = floor
    for x in args:
        if type(x) is Node and (region is None or x.region.depth > region.depth):
            region = x.region
    assert region is not None
    key = (name, kind, *args)
    if key not in region.nodes:
        region.nodes[key] = Node(name, kind, args, region)
    return region.nodes[key]


def op(name: str, kind: str, *args: Scalar) -> Scalar:
    """The scalar name(*args), whose kind is given. It takes one argument or two."""
    a, b = args[0], args[-1]
    if type(a) is not Node and type(b) is not Node:
        return CAST[kind](_EVALUATE[name](*args))
    if name in _NEUTRAL:
        if type(a) is not Node or (type(b) is Node and b.order < a.order):  # one order, with any constant last
            args = a, b = b, a
        if type(b) is not Node:
            if (name in ("mul", "and") and b == 0) or (name == "or" and b is True):
                return b
            if b == _NEUTRAL[name] or (name == "and" and b is True):
                return a
            if name == "mul" and b == -1:
                return op("neg", kind, a)
    elif name == "sub" and (a == 0 or b == 0):
        return a if b == 0 else op("neg", kind, b)
    elif name == "div" and kind == "f":
        if a == 0:
            return a
        if type(b) is not Node and 1e-30 < abs(b) < 1e30:
            return op("mul", kind, a, CAST["f"](1 / b))
    elif name == "neg" and a.op == "neg":
        return a.args[0]
    elif name == "convert" and a.kind == kind:
        return a
    return node(name, kind, *args)


def select(kind: str, condition: Scalar, if_true: Scalar, if_false: Scalar) -> Scalar:
    if type(condition) is not Node or same(if_true, if_false):
        return if_true if condition else if_false
    if kind == "k":
        return Key(*map(functools.partial(select, "u", condition), if_true.words, if_false.words, strict=True))
    return node("select", kind, condition, if_true, if_false)


def bitcast(kind: str, x: Scalar) -> Scalar:
    if traced(x):
        return node("bitcast", kind, x)
    return (np.float32(x) if type(x) is float else np.uint32(x % 2**32)).view(kind + "4").item()


def fold(name: str, kind: str, scalars: Iterable[Scalar], start: Scalar) -> Scalar:
    """Combines scalars from left to right."""
    return functools.reduce(functools.partial(op, name, kind), scalars, start)


class Key:
    """A PRNG key is one array element, of kind k, so that the rules for shapes need not know of keys."""

    def __init__(self, *words: Scalar) -> None:
        self.words = words
