"""lane_map among JAX's transformations, its errors, its targets and its cache."""

import platform
import re
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from rss_jax.kernels import Target, lane_map
from rss_jax.kernels.lanes import cache, call
from rss_jax.kernels.lanes.emit import emit
from rss_jax.kernels.lanes.trace import build_graph

X = np.random.default_rng(0).normal(size=(6, 20, 3)).astype(np.float32)


def smooth(x):
    return jnp.sin(x) * x.sum()


def kernel_of(f, *shapes, shared=0, width=8):
    return emit(build_graph(jax.make_jaxpr(f)(*(jnp.zeros(s) for s in shapes)), shared), width)


def close(actual, expected):
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-5, atol=1e-5), actual, expected)


@pytest.mark.parametrize("worlds", [0, 1, 15, 16, 17, 40_001])
def test_any_batch_size(worlds):
    x = np.arange(worlds * 19, dtype=np.int32).reshape(worlds, 19)
    np.testing.assert_array_equal(lane_map(lambda row: row[::-1] + 1)(x), x[:, ::-1] + 1)


def test_axes_pytrees_and_keywords():
    def f(pair, scale, *, offset):
        return {"sum": pair["a"] + pair["b"] * scale + offset, "rest": (None, 2.0, pair["a"][:0])}

    axes = ({"a": 1, "b": None}, None), {"sum": -1, "rest": 0}
    args = {"a": X[0].T, "b": X[1, 0]}, 3.0
    close(lane_map(f, *axes)(*args, offset=X[2]), jax.vmap(f, *axes)(*args, offset=X[2]))


def test_closures_over_traced_values_inside_scan():
    def run(mapper):
        return jax.jit(lambda xs: lax.scan(lambda c, x: (c + 1, mapper(lambda row: row * c + x[0])(x)), 1.0, xs))(X)

    close(run(lane_map), run(jax.vmap))


def test_vmap_over_mapped_and_shared_arguments():
    def f(scale, x):
        return smooth(x) * scale

    close(jax.vmap(lane_map(f, (None, 0)))(X[:, 0], X), jax.vmap(jax.vmap(f, (None, 0)))(X[:, 0], X))


def test_derivatives():
    def loss(mapper):
        return lambda scale, x: mapper(lambda row: smooth(row * scale))(x).sum()

    close(jax.grad(loss(lane_map), (0, 1))(0.7, X[0]), jax.grad(loss(jax.vmap), (0, 1))(0.7, X[0]))
    close(jax.jvp(lane_map(smooth), [X[0]], [X[1]]), jax.jvp(jax.vmap(smooth), [X[0]], [X[1]]))


@pytest.mark.parametrize("check_vma", [False, True])
def test_shard_map(check_vma):
    def f(scale, x):
        return smooth(x) * (scale + 1)

    mesh = jax.sharding.Mesh(jax.devices(), ["worlds"])
    sharded = jax.shard_map(
        lane_map(f, (None, 0)), mesh=mesh, in_specs=(jax.P(), jax.P("worlds")), out_specs=jax.P("worlds"),
        check_vma=check_vma,
    )  # fmt: skip
    close(jax.jit(sharded)(X[1, 0], X[0]), jax.vmap(f, (None, 0))(X[1, 0], X[0]))


def test_a_branch_does_not_run_for_worlds_that_do_not_take_it():
    def f(x):  # the loop never ends for a negative x, so jax.vmap would hang
        return lax.cond(x >= 0, lambda: lax.while_loop(lambda c: c != 0, lambda c: c - 1, x) + 5, lambda: x)

    np.testing.assert_array_equal(lane_map(f)(jnp.array([3.0, -0.5, 0.0])), [5, -0.5, 5])


def test_the_work_of_a_branch_stays_behind_its_test():
    ir = kernel_of(lambda x: lax.cond(x > 0, jnp.sqrt, lambda y: y, x), ()).ir
    assert ir.index(".body:") < ir.index("@llvm.sqrt") < ir.index(".exit:")


def test_zeros_stay_folded_inside_a_loop():
    def f(x):
        return lax.fori_loop(0, 5, lambda _, m: m @ m, jnp.diag(x))

    assert kernel_of(f, (10,)).ir.count("fmul ") == 10


def test_program_size_does_not_grow_with_tables_or_loop_lengths():
    def size(rows):
        def f(shared, own, x):
            i = x.astype(int)
            return (
                (shared * 2)[i] + own[i] + jnp.linspace(1, 2, rows)[i] + lax.fori_loop(0, rows, lambda _, c: c * x, x)
            )

        return kernel_of(f, (rows, 4), (rows,), (), shared=1).operations

    assert size(100) == size(20_000)
    assert kernel_of(lambda w, x: x @ w, (256, 256), (256,), shared=1).operations < 3 * 256


def test_an_unsupported_primitive_is_an_error_only_if_an_output_needs_it():
    close(lane_map(lambda x: (lax.lgamma(x), x + lax.lgamma(3.0))[1])(X[0]), X[0] + np.log(2))
    with pytest.raises(NotImplementedError, match=r"lgamma.*test_api\.py"):
        lane_map(lambda x: lax.lgamma(x))(X[0])  # noqa: PLW0108 - the error should name this file


@pytest.mark.parametrize(
    ("f", "args", "error", "message"),
    [
        (jnp.add, (X[0], X[0, :5]), ValueError, r"sizes \[5, 20\]"),
        (jnp.negative, (X[0].astype(np.float16),), NotImplementedError, "float16"),
        (lambda x: jax.debug.print("{}", x), (X[0],), NotImplementedError, "side effects"),
        (jnp.sum, (np.zeros((1, 2**18 + 1), np.float32),), NotImplementedError, "limit"),
    ],
)
def test_refusals_name_their_cause(f, args, error, message):
    with pytest.raises(error, match=message):
        lane_map(f)(*args)


def busy(table, x):
    return (
        lax.while_loop(lambda y: y[0] < 3, lambda y: jnp.abs(y) + 1, smooth(x)) + (jnp.tile(x, 10) @ table)[x.argmax()]
    )


@pytest.mark.skipif(platform.machine() != "x86_64", reason="runs x86 code")
@pytest.mark.parametrize(("cpu", "width"), [("haswell", 8), ("x86-64-v2", 4)])
def test_code_for_older_processors(cpu, width):
    table, target = np.ones((30, 30), np.float32), Target(Target.host().triple, cpu, "", width)
    with jax.default_device(jax.devices("cpu")[0]):
        close(lane_map(busy, (None, 0), target=target)(table, X[0]), jax.vmap(busy, (None, 0))(table, X[0]))


def test_code_is_generated_for_cuda_and_serves_every_batch_size():
    def ptx(worlds):
        traced = lane_map(busy, (None, 0), target=Target.cuda()).trace(jnp.ones((30, 30)), jnp.ones((worlds, 3)))
        return re.search(r"kernel_data = (.*), shared_mem", traced.lower(lowering_platforms=("cuda",)).as_text())[1]

    code = ptx(5)
    assert code == ptx(500)
    assert "ld.global" in code
    assert ".func" not in code, "a call would push a thread's registers to memory"


def test_code_is_generated_for_neon():
    ir = call.with_handler(kernel_of(busy, (30, 30), (3,), shared=1, width=4))
    code = cache.compile_object(ir, Target("aarch64-unknown-linux-gnu", "generic", "+neon", 4))
    assert (code[:4], code[18]) == (b"\x7fELF", 183)  # 183 is ELF's number for AArch64


def test_the_cache_is_reused_and_survives_damage(tmp_path, monkeypatch):
    monkeypatch.setenv("RSS_JAX_CACHE", str(tmp_path))
    builds, compile_object = [], cache.compile_object
    monkeypatch.setattr(cache, "compile_object", lambda *args: builds.append(1) or compile_object(*args))

    def build(scale):
        return cache.object_code(call.with_handler(kernel_of(lambda x: smooth(x) * scale, (3,))), Target.host())

    code = build(2.0)
    assert (build(2.0), len(builds)) == (code, 1)
    (entry,) = (tmp_path / "kernels").iterdir()
    entry.write_bytes(entry.read_bytes()[:-9])
    assert (build(2.0), len(builds)) == (code, 2)
    assert build(3.0) != code
    monkeypatch.setenv("RSS_JAX_CACHE", str(entry))  # a file, so nothing can be written under it
    assert build(2.0) == code


@pytest.mark.skipif(sys.platform != "linux", reason="it relies on where Linux maps new pages")
def test_a_kernel_loads_when_the_free_pages_lie_gigabytes_apart(python):
    code = """
import ctypes, mmap, numpy
from rss_jax.kernels import lane_map
libc, word, gap = ctypes.CDLL(None), ctypes.c_size_t, 3 * 2**30
libc.mmap.restype = word
reserve = lambda size: libc.mmap(None, word(size), 0, mmap.MAP_PRIVATE | mmap.MAP_ANON, -1, word(0))
lane_map(lambda x: -x)(numpy.ones(1))
region = reserve(40 * gap)
while reserve(mmap.PAGESIZE) > region:
    pass
for i in range(1, 40):
    libc.munmap(word(region + i * gap), word(mmap.PAGESIZE))
print(lane_map(lambda x: 1.5 * x + 2.25)(numpy.ones(1))[0])
"""
    assert float(python("-c", code).stdout) == 3.75
