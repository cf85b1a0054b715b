"""Control flow. Each form is a loop that repeats while any lane wants to.

A lane that has finished keeps its values, so a world's result never depends on its neighbours.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rss_jax.kernels.lanes.arrays import Aval, Scalars, each, from_words, kind_of, split_words, to_words, word_kinds
from rss_jax.kernels.lanes.memory import Table, pick, pick_in_step, stack, unrolled
from rss_jax.kernels.lanes.rules import select_case
from rss_jax.kernels.lanes.simplify import CAST, Node, Region, Scalar, node, op, same, select, traced

Value = Scalars | Table
Interpreter = Callable[[Any, Sequence[Value], Region], list[Value]]


def _words(values: Sequence[Value]) -> list[Scalar]:
    return to_words(*map(unrolled, values))


def _kinds(avals: Sequence[Aval]) -> list[str]:
    return [kind for aval in avals for kind in word_kinds(aval)]


def _after(outer: Region, inner: Node) -> Node:
    """What a carry or a store holds once its loop has ended."""
    return Node("result", inner.kind, (inner, node("loop", "m", inner.region, floor=outer)), outer)


def _repeat(
    outer: Region, body: Callable[[list[Scalar], Region], list[Scalar]], start: list[Scalar], kinds: Sequence[str]
) -> list[Scalar]:
    """Repeats body(carry, region) while the first carry is true in some lane.

    Every carry is taken to be invariant until a trace of the body changes it. Otherwise a matrix would lose its
    zeros at the door of the loop.
    """
    varying = {0}
    while True:
        region = Region(outer)
        carry = [Node("carry", kinds[i], (), region) if i in varying else x for i, x in enumerate(start)]
        following = body(carry, region)
        changed = {i for i, x in enumerate(following) if i not in varying and not same(x, start[i])}
        if not changed:
            break
        varying |= changed
    for i in varying:
        carry[i].args = start[i], following[i]
    region.exits[:0] = [carry[i] for i in sorted(varying)]
    return [_after(outer, x) if i in varying else x for i, x in enumerate(carry)]


def while_loop(
    interpret: Interpreter, outer: Region, *xs: Value, cond_jaxpr: Any, body_jaxpr: Any, cond_nconsts: int,
    body_nconsts: int,
) -> list[Scalars]:  # fmt: skip
    first_carry, avals = cond_nconsts + body_nconsts, body_jaxpr.out_avals
    kinds = ["b", *_kinds(avals)]

    def with_test(state: Sequence[Value], region: Region) -> list[Scalar]:
        (again,) = _words(interpret(cond_jaxpr, [*xs[:cond_nconsts], *state], region))
        return [op("and", "b", again, region.active), *_words(state)]

    def body(carry: list[Scalar], region: Region) -> list[Scalar]:
        region.active = carry[0]
        state = interpret(body_jaxpr, [*xs[cond_nconsts:first_carry], *split_words(carry[1:], avals)], region)
        again, *words = with_test(state, region)
        return [
            again,
            *(select(k, carry[0], new, old) for k, new, old in zip(kinds[1:], words, carry[1:], strict=True)),
        ]

    return split_words(_repeat(outer, body, with_test(xs[first_carry:], outer), kinds)[1:], avals)


def _row_reader(x: Value, row: Aval, root: Region) -> Callable[[Scalar], Scalars]:
    """Returns a function from a step to the row of x that a scan gives it."""
    kinds = word_kinds(row)
    if isinstance(x, Table):
        return lambda step: from_words(
            (
                pick_in_step(k, x.memory, op("add", "i", op("mul", "i", step, len(kinds)), j))
                for j, k in enumerate(kinds)
            ),
            row,
        )
    words = to_words(x)
    columns = [words[j :: len(kinds)] for j in range(len(kinds))]

    def read(kind: str, column: list[Scalar], step: Scalar) -> Scalar:
        steady = all(same(word, column[0]) for word in column)
        return column[0] if steady else pick_in_step(kind, stack(kind, column, root), step)

    return lambda step: from_words((read(kind, column, step) for kind, column in zip(kinds, columns, strict=True)), row)


def _scan_layout(params: dict[str, Any]) -> tuple[int, int]:
    """The numbers of constants and carries among a scan's operands."""
    if "num_consts" in params:  # JAX 0.10
        return params["num_consts"], params["num_carry"]
    constants, carries, _ = params["ft_in"].unpack()
    return len(constants), len(carries)


def scan(
    interpret: Interpreter, outer: Region, *xs: Value, jaxpr: Any, length: int, reverse: bool, **params: Any
) -> list[Scalars]:
    constants, carries = _scan_layout(params)
    first_input, avals, rows = constants + carries, jaxpr.out_avals[:carries], jaxpr.out_avals[carries:]
    if length == 0:
        return [*map(unrolled, xs[constants:first_input]), *(np.empty((0, *row.shape), object) for row in rows)]
    readers = [_row_reader(x, row, outer.root) for x, row in list(zip(xs, jaxpr.in_avals, strict=True))[first_input:]]
    columns: list[Scalar] = []  # for each word of output, its store; or itself, if every step gives the same

    def body(carry: list[Scalar], region: Region) -> list[Scalar]:
        step, count = op("sub", "i", length - 1, carry[1]) if reverse else carry[1], op("add", "i", carry[1], 1)
        inputs = [*xs[:constants], *split_words(carry[2:], avals), *(read(step) for read in readers)]
        outputs = interpret(jaxpr, inputs, region)
        columns[:] = _words(outputs[carries:])
        for j, word in enumerate(columns):
            if traced(word) and word.region is region:
                columns[j] = Node("store", "m", (Node("buffer", "m", (length,), outer), step, word), region)
                region.exits.append(columns[j])
        return [op("lt", "b", count, length), count, *_words(outputs[:carries])]

    final = _repeat(outer, body, [True, 0, *_words(xs[constants:first_input])], ["b", "i", *_kinds(avals)])
    columns = [_after(outer, x) if traced(x) and x.op == "store" else x for x in columns]

    def row_at(step: int) -> list[Scalars]:
        stored = zip(_kinds(rows), columns, strict=True)
        return split_words((pick(k, x, step) if traced(x) and x.kind == "m" else x for k, x in stored), rows)

    return [*split_words(final[2:], avals), *map(np.stack, zip(*map(row_at, range(length)), strict=True))]


def _branch(interpret: Interpreter, outer: Region, jaxpr: Any, xs: Sequence[Value], taken: Scalar) -> list[Scalars]:
    """A loop that runs once if any lane takes it. Its results mean nothing in the other lanes."""
    region = Region(outer)
    region.active = Node("carry", "b", (op("and", "b", taken, outer.active), False), region)
    region.exits.append(region.active)
    originals: dict[Node, Node] = {}

    def enter(word: Scalar) -> Scalar:
        """Ties an operand to the branch, or else the work on it would be hoisted out."""
        if not traced(word):
            return word
        inside = node("copy", word.kind, word, floor=region)
        originals[inside] = word
        return inside

    def leave(word: Scalar) -> Scalar:
        if not traced(word) or word.region is not region or word in originals:
            return originals.get(word, word)
        region.exits.append(Node("carry", word.kind, (CAST[word.kind](0), word), region))
        return _after(outer, region.exits[-1])

    inputs = [
        x if isinstance(x, Table) else from_words(map(enter, to_words(x)), aval)
        for x, aval in zip(xs, jaxpr.in_avals, strict=True)
    ]
    return split_words(map(leave, _words(interpret(jaxpr, inputs, region))), jaxpr.out_avals)


def cond(
    interpret: Interpreter, outer: Region, index: Value, *xs: Value, branches: Sequence[Any], **params: Any
) -> list[Value]:
    if platforms := params.get("branches_platforms"):  # from lax.platform_dependent
        which = next(k for k, names in enumerate(platforms) if names is None or "cpu" in names)
    else:
        which = unrolled(index).item()
    if not traced(which):
        return interpret(branches[which], xs, outer)
    cases = [_branch(interpret, outer, jaxpr, xs, op("eq", "b", which, k)) for k, jaxpr in enumerate(branches)]
    return [
        each(functools.partial(select_case, kind_of(aval), which), *options)
        for aval, *options in zip(branches[0].out_avals, *cases, strict=True)
    ]


RULES: dict[str, Callable[..., Sequence[Value]]] = {"while": while_loop, "scan": scan, "cond": cond}
