"""LLVM IR for one block of worlds. Only what the outputs need is written."""

import collections
import dataclasses
import struct
from collections.abc import Iterator, Sequence

from rss_jax.kernels.lanes.memory import Table
from rss_jax.kernels.lanes.routines import PRODUCT_COLUMNS, lane_numbers, routines, splat
from rss_jax.kernels.lanes.simplify import COMPARISONS, Node, Region, Scalar, traced
from rss_jax.kernels.lanes.trace import Graph

_ELEMENT = {"f": "float", "i": "i32", "u": "i32", "b": "i1"}
_CASTS = {"fi": "fptosi", "fu": "fptoui", "if": "sitofp", "uf": "uitofp", "bf": "uitofp", "bi": "zext", "bu": "zext"}
_INTRINSICS = {"abs": "fabs", "sqrt": "sqrt", "floor": "floor", "ceil": "ceil"}
_FLAGS = "contract nsz"  # never nnan or ninf, which hide a world that blows up, nor arcp, which estimates 1 / sqrt(0)


@dataclasses.dataclass(frozen=True)
class Kernel:
    """Defines @kernel(frame, scratch, first world, last world), which needs @argument and @result to find buffers."""

    ir: str
    width: int
    scratch_bytes: int
    operations: int
    operands: list[int | Table]  # the call's buffers: a per-world input by its position, or a table
    results: int


def _live(roots: Sequence[Scalar]) -> set[Node]:
    live, pending = set(), list(roots)
    while pending:
        x = pending.pop()
        if traced(x) and x not in live:
            live.add(x)
            pending += [x.args[0].exits[0]] if x.op == "loop" else x.args
    return live


def _schedule(goal: Scalar, live: set[Node], seen: set[Node]) -> Iterator[Node]:
    """The unseen nodes that lead to a goal, each after what it needs. Depth first keeps few values alive at once."""

    def needs(x: Node) -> Sequence[Scalar]:
        if x.op == "loop":
            exits = [y for y in x.args[0].exits if y in live]
            return [z for y in exits for z in (y.args if y.op == "carry" else [y])]
        return () if x.op == "carry" else x.args[::-1] if x.op == "result" else x.args

    path: list[tuple[Node | None, Iterator[Scalar]]] = [(None, iter([goal]))]
    while path:
        for x in path[-1][1]:
            if traced(x) and x not in seen:
                seen.add(x)
                path.append((x, iter(needs(x))))
                break
        else:
            if finished := path.pop()[0]:
                yield finished


class _Writer:
    """Turns nodes into lines of IR. Names count from zero, so equal programs give equal text."""

    def __init__(self, width: int, live: set[Node]) -> None:
        self.width, self.live = width, live
        self.lines: dict[Region, list[str]] = collections.defaultdict(list)
        self.names: dict[Node, str] = {}
        self.operands: list[int | Table] = []
        self.written: set[Node] = set()
        self.scratch_vectors = 0
        self.type = {kind: f"<{width} x {element}>" for kind, element in _ELEMENT.items()} | {"m": "ptr"}
        self.stored_type = self.type | {"b": self.type["u"]}

    def value(self, x: Scalar, kind: str = "m") -> str:
        if traced(x):
            return self.names.setdefault(x, f"%v{len(self.names)}")
        if kind == "f":  # LLVM spells a float as the bits of the double that it widens to
            return f"splat (float 0x{struct.pack('>d', x).hex()})"
        return f"splat ({_ELEMENT[kind]} {int(x)})"

    def typed(self, x: Scalar, kind: str) -> str:
        return f"{self.type[kind]} {self.value(x, kind)}"

    def allocate(self, name: str, vectors: int) -> str:
        """Takes scratch memory, in whole tiles so that the movers need no special case."""
        offset, self.scratch_vectors = self.scratch_vectors, self.scratch_vectors + vectors + -vectors % self.width
        return f"{name} = getelementptr {self.type['f']}, ptr %scratch, i64 {offset}"

    def block(self, name: str, words: int, direction: str) -> tuple[str, str]:
        """Memory for these worlds' rows of {name}.array, and the move between the two. One world needs no move."""
        if self.width == 1:
            return f"{name} = getelementptr [{words} x i32], ptr {name}.array, i64 %first", ""
        move = f"call void @move_{direction}(ptr {name}.array, ptr {name}, i64 {words}, i64 %first, i64 %last)"
        return self.allocate(name, words), move

    def store(self, name: str, memory: str, index: int | str, x: Scalar, kind: str) -> str:
        widen = f"{name}.word = zext {self.typed(x, kind)} to {self.type['u']}\n" if kind == "b" else ""
        word = f"{self.type['u']} {name}.word" if kind == "b" else self.typed(x, kind)
        return (
            f"{widen}{name}.at = getelementptr {self.type['f']}, ptr {memory}, i32 {index}\nstore {word}, ptr {name}.at"
        )

    def buffer(self, name: str, operand: int | Table) -> str:
        self.operands.append(operand)
        return f"{name} = call ptr @argument(ptr %frame, i64 {len(self.operands) - 1})"

    def write(self, x: Node) -> None:
        if x.op == "unsupported":
            raise NotImplementedError(f"lane_map has no rule for {x.args[0]}")
        if x.op != "carry":  # its loop writes it
            method = getattr(self, "op_" + x.op, self.compare if x.op in COMPARISONS else self.arithmetic)
            self.lines[x.region].append(method(self.value(x), x))

    def output(self, position: int, kind: str, words: Sequence[Scalar], root: Region) -> None:
        """Writes one result, each word as soon as it is known."""
        name, lines = f"%out{position}", self.lines[root]
        memory, move = self.block(name, len(words), "out")
        lines += [f"{name}.array = call ptr @result(ptr %frame, i64 {position})", memory]
        for i, word in enumerate(words):
            for x in _schedule(word, self.live, self.written):
                self.write(x)
            lines.append(self.store(f"{name}.{i}", name, i, word, kind))
        lines.append(move)

    # Memory

    def op_table(self, name: str, x: Node) -> str:
        return self.buffer(name, x.args[0])

    def op_input(self, name: str, x: Node) -> str:
        position, words = x.args
        return "\n".join([self.buffer(name + ".array", position), *self.block(name, words, "in")])

    def op_buffer(self, name: str, x: Node) -> str:
        return self.allocate(name, x.args[0])

    def op_stack(self, name: str, x: Node) -> str:
        kind, *words = x.args
        stores = (self.store(f"{name}.{i}", name, i, word, kind) for i, word in enumerate(words))
        return "\n".join([self.allocate(name, len(words)), *stores])

    def op_product(self, name: str, x: Node) -> str:
        row, weights, depth, panels = x.args
        arguments = f"ptr {name}, ptr {self.value(row)}, ptr {self.value(weights)}, i64 {depth}, i64 {panels}"
        return f"{self.allocate(name, panels * PRODUCT_COLUMNS)}\ncall void @product({arguments})"

    def common_index(self, name: str, index: Scalar) -> str:
        return f"{name}.index = extractelement {self.typed(index, 'i')}, i32 0"

    def op_store(self, name: str, x: Node) -> str:
        memory, index, word = x.args
        store = self.store(name, self.value(memory), name + ".index", word, word.kind)
        return f"{self.common_index(name, index)}\n{store}"

    def narrowed(self, name: str, kind: str) -> str:
        if kind == "b":
            return f"{name} = icmp ne {self.type['u']} {name}.word, zeroinitializer"
        return f"{name} = bitcast {self.type[kind]} {name}.word to {self.type[kind]}"

    def op_load(self, name: str, x: Node) -> str:
        memory, index = x.args
        shared, element = memory.op == "table", "float" if x.kind == "f" else "i32"
        held = element if shared else self.stored_type[x.kind]
        lines = [
            self.common_index(name, index),
            f"{name}.at = getelementptr {held}, ptr {self.value(memory)}, i32 {name}.index",
            f"{name}.{'element' if shared else 'word'} = load {held}, ptr {name}.at",
            splat(name + ".word", element, name + ".element", self.width) if shared else "",
        ]
        return "\n".join([*lines, self.narrowed(name, x.kind)])

    def op_gather(self, name: str, x: Node) -> str:
        memory, index = x.args
        shared, integers, held = memory.op == "table", self.type["i"], self.stored_type[x.kind]
        intrinsic = f"@llvm.masked.gather.v{self.width}{'f32' if x.kind == 'f' else 'i32'}.v{self.width}p0"
        lines = [
            f"{name}.row = mul {self.typed(index, 'i')}, {self.value(1 if shared else self.width, 'i')}",
            f"{name}.index = add {integers} {name}.row, {'zeroinitializer' if shared else lane_numbers(self.width)}",
            f"{name}.at = getelementptr i32, ptr {self.value(memory)}, {integers} {name}.index",
            f"{name}.word = call {held} {intrinsic}"
            f"(<{self.width} x ptr> {name}.at, i32 4, {self.typed(True, 'b')}, {held} poison)",
        ]
        return "\n".join([*lines, self.narrowed(name, x.kind)])

    # Control flow

    def op_loop(self, name: str, x: Node) -> str:
        region, label = x.args[0], name[1:]
        carries = [y for y in region.exits if y in self.live and y.op == "carry"]
        lines = [f"br label {name}.enter\n{label}.enter:\nbr label {name}.head\n{label}.head:"]
        for y in carries:
            start, following = (self.value(z, y.kind) for z in y.args)
            lines.append(
                f"{self.value(y)} = phi {self.type[y.kind]} [{start}, {name}.enter], [{following}, {name}.again]"
            )
        lines += [
            f"{name}.any = call i1 @llvm.vector.reduce.or.v{self.width}i1({self.typed(carries[0], 'b')})",
            f"br i1 {name}.any, label {name}.body, label {name}.exit\n{label}.body:",
            *self.lines.pop(region, []),
            f"br label {name}.again\n{label}.again:\nbr label {name}.head\n{label}.exit:",
        ]
        return "\n".join(lines)

    def op_result(self, name: str, x: Node) -> str:
        inner = x.args[0]
        source = inner.args[0] if inner.op == "store" else inner
        return f"{name} = bitcast {self.typed(source, x.kind)} to {self.type[x.kind]}"

    # Arithmetic

    def op_bitcast(self, name: str, x: Node) -> str:
        return f"{name} = bitcast {self.typed(x.args[0], x.args[0].kind)} to {self.type[x.kind]}"

    op_copy = op_bitcast

    def op_convert(self, name: str, x: Node) -> str:
        source = x.args[0]
        operand = self.typed(source, source.kind)
        if x.kind == "b":
            return f"{name} = {'fcmp une' if source.kind == 'f' else 'icmp ne'} {operand}, zeroinitializer"
        return f"{name} = {_CASTS.get(source.kind + x.kind, 'bitcast')} {operand} to {self.type[x.kind]}"

    def op_select(self, name: str, x: Node) -> str:
        condition, a, b = x.args
        return f"{name} = select {self.typed(condition, 'b')}, {self.typed(a, x.kind)}, {self.typed(b, x.kind)}"

    def test(self, name: str, comparison: str, a: Scalar, b: Scalar) -> str:
        kind = (a if traced(a) else b).kind
        if kind == "f":
            predicate = "fcmp " + ("une" if comparison == "ne" else "o" + comparison)
        else:
            predicate = "icmp " + ("" if comparison in ("eq", "ne") else "s" if kind == "i" else "u") + comparison
        return f"{name} = {predicate} {self.typed(a, kind)}, {self.value(b, kind)}"

    def compare(self, name: str, x: Node) -> str:
        return self.test(name, x.op, *x.args)

    def op_max(self, name: str, x: Node) -> str:
        """Keeps a NaN from either side, unlike llvm.maxnum, and is one instruction when b is a constant."""
        a, b = x.args
        mask, second = self.type["b"], self.typed(b, x.kind)
        lines = [
            self.test(name + ".passed", "lt" if x.op == "max" else "gt", a, b),
            f"{name}.best = select {mask} {name}.passed, {second}, {self.typed(a, x.kind)}",
            f"{name}.nan = {'fcmp une' if x.kind == 'f' else 'icmp ne'} {second}, {self.value(b, x.kind)}",
            f"{name} = select {mask} {name}.nan, {second}, {self.type[x.kind]} {name}.best",
        ]
        return "\n".join(lines)

    op_min = op_max

    def op_rem(self, name: str, x: Node) -> str:
        """PTX's remainder is exact only in doubles, for quotients below 2²⁹. Adding a - a makes ∞ mod ∞ a NaN."""
        if x.kind != "f":
            return self.arithmetic(name, x)
        single, double = self.type["f"], f"<{self.width} x double>"
        a, b = (self.value(y, "f") for y in x.args)
        lines = [
            f"{name}.zero = fsub {single} {a}, {a}",
            f"{name}.finite = fadd {single} {a}, {name}.zero",
            f"{name}.a = fpext {single} {name}.finite to {double}",
            f"{name}.b = fpext {single} {b} to {double}",
            f"{name}.wide = frem {double} {name}.a, {name}.b",
            f"{name} = fptrunc {double} {name}.wide to {single}",
        ]
        return "\n".join(lines)

    def arithmetic(self, name: str, x: Node) -> str:
        vector, operands = self.type[x.kind], ", ".join(self.value(y, x.kind) for y in x.args)
        if x.op in _INTRINSICS:
            return f"{name} = call {vector} @llvm.{_INTRINSICS[x.op]}.v{self.width}f32({vector} {operands})"
        if x.kind == "f":
            return f"{name} = f{x.op} {_FLAGS} {vector} {operands}"
        if x.op == "neg":
            return f"{name} = sub {vector} zeroinitializer, {operands}"
        sign = "" if x.op not in ("div", "rem") else "s" if x.kind == "i" else "u"
        return f"{name} = {sign}{x.op} {vector} {operands}"


def emit(graph: Graph, width: int) -> Kernel:
    live = _live([word for _, words in graph.outputs for word in words])
    writer = _Writer(width, live)
    for position, (kind, words) in enumerate(graph.outputs):
        if words:
            writer.output(position, kind, words, graph.root)
    body = "\n".join(writer.lines[graph.root])
    ir = f"""{routines(width)}
define internal void @kernel(ptr %frame, ptr noalias %scratch, i64 %first, i64 %last) #0 {{
{body}
ret void
}}"""
    return Kernel(ir, width, 4 * width * writer.scratch_vectors, len(live), writer.operands, len(graph.outputs))
