"""lane_map against jax.vmap on generated programs."""

import dataclasses
import random

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from rss_jax.kernels import Target, lane_map

SIZE = 3

# These are exact on both sides, so a comparison or an index downstream cannot amplify a difference in rounding.
UNARY = [
    jnp.negative, jnp.abs, jnp.floor, jnp.ceil, jnp.round, jnp.sign, jnp.flip, jnp.sort, jnp.nan_to_num, lax.cummax,
    lambda x: x * 0.5,
    lambda x: jnp.roll(x, 1),
    lambda x: jnp.clip(x, -2.0, 3.0),
    lambda x: jnp.pad(x, 1, constant_values=2.0)[:SIZE],
    lambda x: jnp.full(SIZE, x.min()),
    lambda x: jnp.isfinite(x).astype(jnp.float32),
    lambda x: (x < jnp.inf).astype(jnp.float32),
    lambda x: (x.astype(jnp.int32) >> 1).astype(jnp.float32),
    lambda x: jnp.argsort(x).astype(jnp.float32),
]  # fmt: skip
BINARY = [
    jnp.add, jnp.subtract, jnp.maximum, jnp.minimum, jnp.fmod,
    lambda x, y: jnp.where(x > y, x, 1 - y),
    lambda x, y: x.at[jnp.argmax(y)].set(y[0]),
    lambda x, y: x.at[y[0].astype(jnp.int32)].add(1.0),
    lambda x, y: x.at[y.astype(jnp.int32)].get(mode="fill", fill_value=7.0),
    lambda x, y: jnp.take(x, y.astype(jnp.int32), mode="clip"),
    lambda x, y: lax.dynamic_update_slice(x, y[:2], [jnp.argmin(x)]),
    lambda x, y: lax.div(x.astype(jnp.int32), y.astype(jnp.int32)).astype(jnp.float32),
    lambda x, y: lax.shift_left(x.astype(jnp.int32), y.astype(jnp.int32) * 9).astype(jnp.float32),
]  # fmt: skip


def generate(rng, depth):
    """A random function of two vectors."""
    draw = rng.random()
    if depth == 0:
        return (lambda x, y: x) if draw < 0.5 else (lambda x, y: y)
    f, g = generate(rng, depth - 1), generate(rng, depth - 1)
    unary, binary, reverse = rng.choice(UNARY), rng.choice(BINARY), rng.random() < 0.5
    if draw < 0.25:
        return lambda x, y: unary(f(x, y))
    if draw < 0.7:
        return lambda x, y: binary(f(x, y), g(y, x))
    if draw < 0.8:
        return lambda x, y: lax.switch(jnp.argmax(x), [f, g, lambda a, _: a], x, y)
    if draw < 0.9:
        return lambda x, y: lax.while_loop(
            lambda c: (c[0] < 4) & (c[0] < y[1]), lambda c: (c[0] + 1, binary(f(c[1], y), x)), (0.0, x)
        )[1]

    def scanned(x, y):
        last, rows = lax.scan(lambda c, row: (binary(c, row), f(c, row)), x, jnp.stack([x, y, -y]), reverse=reverse)
        return jnp.maximum(last, jnp.diagonal(rows))

    return scanned


def inputs(seed, worlds):
    rng = np.random.default_rng(seed)
    x = rng.integers(-20, 21, (2, worlds, SIZE)).astype(np.float32) / 4
    return np.where(rng.random(x.shape) < 0.08, rng.choice([np.nan, np.inf, -np.inf], x.shape), x).astype(np.float32)


@pytest.mark.parametrize("seed", range(12))
def test_generated_programs_match_vmap_at_every_width(seed):
    rng = random.Random(seed)
    programs = [generate(rng, 3) for _ in range(4)]

    def f(x, y):
        return [program(x, y) for program in programs]

    x, y = inputs(seed, worlds=rng.randint(50, 200))
    expected = jax.jit(jax.vmap(f))(x, y)
    hosts = [dataclasses.replace(Target.host(), width=width) for width in (1, 4, 8, 16)]  # 1 is also CUDA's
    for target in [Target.cuda()] if Target.default().is_cuda else hosts:
        np.testing.assert_array_equal(lane_map(f, target=target)(x, y), expected)


def test_the_documented_folds_hide_nan():
    x = jnp.array([jnp.nan, jnp.inf, 0.0])
    np.testing.assert_array_equal(lane_map(lambda x: (x * 0.0, 0.0 / x))(x), np.zeros((2, 3)))
    np.testing.assert_array_equal(lane_map(lambda x: x - x)(x), [np.nan, np.nan, 0])
