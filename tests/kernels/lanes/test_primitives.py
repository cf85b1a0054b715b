"""Each family of primitives, against NumPy and SciPy in float64 or against jax.vmap."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special
from jax import lax

from rss_jax.kernels import lane_map

RNG = np.random.default_rng(0)
SPECIAL = [0.0, 1.0, -1.0, 0.5, -0.5, 2.5, np.inf, -np.inf, np.nan]
FUNCTIONS = {
    **{name: (getattr(jnp, name), getattr(np, name)) for name in (
        "sin", "cos", "tan", "arcsin", "arccos", "arctan", "exp", "exp2", "expm1", "log", "log2", "log1p", "sinh",
        "cosh", "tanh", "arcsinh", "arccosh", "arctanh", "sqrt", "cbrt", "round", "sign",
    )},
    "erf": (lax.erf, scipy.special.erf),
    "erfc": (lax.erfc, scipy.special.erfc),
    "erf_inv": (lax.erf_inv, scipy.special.erfinv),
    "logistic": (lax.logistic, scipy.special.expit),
    "rsqrt": (lax.rsqrt, lambda x: 1 / np.sqrt(x)),
}  # fmt: skip


def normal(*shape):
    return RNG.normal(size=shape).astype(np.float32)


def assert_like_vmap(f, *args, in_axes=0, tolerance=1e-5):
    expected, actual = jax.jit(jax.vmap(f, in_axes))(*args), lane_map(f, in_axes)(*args)
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    for ours, theirs in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        np.testing.assert_allclose(np.asarray(ours, float), np.asarray(theirs, float), rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions_are_accurate_in_float32(name):
    ours, exact = FUNCTIONS[name]
    x = np.concatenate([SPECIAL, RNG.choice([-1, 1], 4000) * 10 ** RNG.uniform(-6, 3, 4000)]).astype(np.float32)
    with np.errstate(all="ignore"):
        expected = exact(x.astype(float)).astype(np.float32)
    floor = 1e-7 if name in ("sin", "cos", "tan") else 1e-37  # their zeros are only as exact as the reduced angle
    np.testing.assert_allclose(lane_map(ours)(x), expected, rtol=1e-5, atol=floor)


@pytest.mark.parametrize("name", ["arctan2", "power", "fmod"])
def test_functions_of_two_arguments(name):
    x, y = np.concatenate([np.reshape(np.meshgrid(SPECIAL, SPECIAL), (2, -1)), 3 * normal(2, 2000)], 1, dtype="f4")
    with np.errstate(all="ignore"):
        expected = getattr(np, name)(x.astype(float), y.astype(float))
    np.testing.assert_allclose(lane_map(getattr(jnp, name))(x, y), expected, rtol=1e-5, atol=1e-30)


@pytest.mark.parametrize("dtype", [np.int32, np.uint32])
def test_integer_edge_cases(dtype):
    x, y = np.reshape(np.meshgrid(*[np.array([0, 1, -1, 7, -7, 31, 32, 2**31 - 1, -(2**31)])] * 2), (2, -1)).astype(
        dtype
    )
    operations = (lax.div, lax.rem, lax.shift_left, lax.shift_right_logical, lax.shift_right_arithmetic, lax.max,
                  lax.mul, lax.lt, lambda a, _: (~a, jnp.abs(a), jnp.sign(a), a // 3))  # fmt: skip
    assert_like_vmap(lambda a, b: [f(a, b) for f in operations], x, y, tolerance=0)
    assert_like_vmap(lambda a: a.astype(dtype), np.float32([*SPECIAL, 3e9, -3e9, 5e9, -2.5]), tolerance=0)


def test_random_numbers_match_bit_for_bit():
    def draw(key, seed):
        a, b = jax.random.split(jax.random.fold_in(key, seed))
        chosen = lax.cond(seed % 2 == 0, lambda: a, lambda: jax.random.split(b, 30)[seed])
        last, each = lax.scan(lambda k, _: tuple(jax.random.split(k)), chosen, length=3)
        return (jax.random.bits(a, (2, 3)), jax.random.uniform(last, (4,)), jax.random.randint(b, (3,), -5, 50),
                jax.random.key_data(each), jax.random.bits(jax.random.key(seed)),
                jax.random.permutation(a, 5))  # fmt: skip

    keys, seeds = jax.random.split(jax.random.key(1), 21), jnp.arange(21)
    assert_like_vmap(draw, keys, seeds, tolerance=0)
    assert_like_vmap(lambda key: jax.random.normal(key, (9,)), jax.random.key_data(keys))
    assert (
        lane_map(jax.random.fold_in, (None, 0))(keys[0], seeds)
        == jax.vmap(jax.random.fold_in, (None, 0))(keys[0], seeds)
    ).all()


@pytest.mark.parametrize("left_side", [False, True])
def test_linear_algebra(left_side):
    def f(a, b):
        low = jnp.linalg.cholesky(a @ a.swapaxes(1, 2) + 3 * jnp.eye(4)[None])
        return [
            lax.linalg.triangular_solve(low if lower else low.swapaxes(1, 2), b, left_side=left_side, lower=lower,
                                        transpose_a=transpose)
            for lower in (False, True) for transpose in (False, True)
        ]  # fmt: skip

    assert_like_vmap(f, normal(9, 2, 4, 4), normal(9, 2, 4, 4))


def test_reductions_and_shapes():
    def f(x):
        return (x.prod(0), jnp.cumsum(x, 1), lax.cumprod(x, 0, reverse=True), (x > 0).all(1), x[:0].sum(), x**-2,
                lax.top_k(x, 2), lax.pad(x, 1.0, [(-1, 2, 1), (0, -1, 0)]), jnp.tile(x, (2, 1)), jnp.split(x, [1], 1),
                jnp.lexsort(jnp.round(x)), jax.nn.softmax(x), jax.checkpoint(jnp.sin)(x), jnp.insert(x[0], 0, 1.0),
                jnp.arange(4) @ x.T, jax.grad(lambda z: jnp.tanh(z[1:] * z[:-1]).sum())(x))  # fmt: skip

    assert_like_vmap(f, normal(19, 3, 4))


def test_tables_are_gathered_wherever_they_come_from():
    table, index = normal(70, 40), RNG.integers(-80, 80, (33, 2)).astype(np.int32)

    def f(shared, own, i):
        return ((2 * shared.T)[i[1], i[0]], jnp.asarray(table)[i[0]], (shared > 0)[i[0], :3], own[i], (own + 1)[i],
                lax.dynamic_slice(shared, i, (2, 3)),
                lax.scan(lambda c, row: (c + row[0], c), own[0], shared))  # fmt: skip

    assert_like_vmap(f, table, normal(33, 60), index, in_axes=(None, 0, 0))


def test_networks_are_looped_wherever_they_come_from():
    first, second = normal(30, 45) / 5, normal(21, 45) / 5
    assert_like_vmap(lambda w, x: second @ jnp.tanh(x @ w).T, first, normal(37, 2, 30), in_axes=(None, 0))
