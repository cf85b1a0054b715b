"""Rules for random numbers, which match JAX's default generator bit for bit."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import jax

from rss_jax.kernels.lanes.arrays import Scalars, each, to_words
from rss_jax.kernels.lanes.rules import Rule
from rss_jax.kernels.lanes.simplify import Key, Scalar, op

_add, _xor, _or, _left, _right = (functools.partial(op, name, "u") for name in ("add", "xor", "or", "shl", "lshr"))
_ROTATIONS = (13, 15, 26, 6), (17, 29, 16, 24)
_PARITY = 0x1BD11BDA


def _threefry(key: Key, counter: Scalar) -> Key:
    """Threefry-2x32 of (0, counter), with 20 rounds (Salmon, Moraes, Dror and Shaw, 2011)."""
    schedule = [*key.words, _xor(_xor(*key.words), _PARITY)]
    x, y = schedule[0], _add(schedule[1], counter)
    for group in range(5):
        for bits in _ROTATIONS[group % 2]:
            x = _add(x, y)
            y = _xor(x, _or(_left(y, bits), _right(y, 32 - bits)))
        x, y = _add(x, schedule[(group + 1) % 3]), _add(y, _add(schedule[(group + 2) % 3], group + 1))
    return Key(x, y)


def _split(_: str, keys: Scalars, shape: Sequence[int], **__: Any) -> list[Key]:
    if not jax.config.jax_threefry_partitionable:  # type: ignore[attr-defined]
        raise NotImplementedError("lane_map draws random numbers only with jax_threefry_partitionable, JAX's default")
    return [_threefry(key, i) for key in keys.flat for i in range(math.prod(shape))]


def _bits(kind: str, keys: Scalars, shape: Sequence[int], num_streams: int | None = None, **_: Any) -> list[Any]:
    """In newer versions of JAX the primitive has a result for each stream."""
    if num_streams not in (None, 1):
        raise NotImplementedError("lane_map draws one stream of random bits at a time")
    bits = [_xor(*key.words) for key in _split(kind, keys, shape)]
    return [bits] if num_streams else bits


RULES: dict[str, Rule] = {
    "random_seed": lambda _, seeds, **__: each(lambda seed: Key(0, op("convert", "u", seed)), seeds),
    "random_wrap": lambda _, words, **__: each(Key, words[..., 0], words[..., 1]),
    "random_unwrap": lambda _, keys: to_words(keys),
    "random_fold_in": lambda _, keys, data, **__: each(_threefry, keys, data),
    "random_split": _split,
    "random_bits": _bits,
}
