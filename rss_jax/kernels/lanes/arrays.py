"""Arrays of scalars: NumPy object arrays, on which reshaping, slicing and the like cost nothing at run time."""

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
import numpy as np

from rss_jax.kernels.lanes.simplify import Key, Node, Scalar

type Scalars = np.ndarray
type Aval = Any  # anything with a shape and a dtype

_KINDS = {"float32": "f", "int32": "i", "uint32": "u", "bool": "b", "key<fry>": "k"}


def supported(aval: Aval) -> bool:
    return str(aval.dtype) in _KINDS


def kind_of(aval: Aval) -> str:
    if not supported(aval):
        raise NotImplementedError(f"lane_map works on {', '.join(_KINDS)}, and was given {aval.dtype}")
    return _KINDS[str(aval.dtype)]


def is_key(aval: Aval) -> bool:
    return jax.dtypes.issubdtype(aval.dtype, jax.dtypes.prng_key)


def array(x: Any) -> Scalars:
    return np.asarray(x, dtype=object)


def each(f: Callable[..., Scalar], *xs: Any) -> Scalars:
    """Applies f to scalars, with broadcasting."""
    return array(np.frompyfunc(f, len(xs), 1)(*xs))


def constants(x: Any) -> Scalars:
    if is_key(x):
        with jax.ensure_compile_time_eval():
            return from_words(np.asarray(jax.random.key_data(x)).ravel().tolist(), x)
    return np.asarray(x).astype(object)


def is_constant(x: Scalars) -> bool:
    return not any(type(a) in (Node, Key) for a in x.flat)


def word_kinds(aval: Aval) -> list[str]:
    """The kind of each 32-bit word of an array. A key is two words."""
    size = math.prod(aval.shape)
    return ["u"] * 2 * size if is_key(aval) else [kind_of(aval)] * size


def to_words(*arrays: Scalars) -> list[Scalar]:
    return [word for x in arrays for a in x.flat for word in (a.words if type(a) is Key else (a,))]


def from_words(words: Iterable[Scalar], aval: Aval) -> Scalars:
    """Takes as many words as an array needs."""
    taken = list(itertools.islice(words, len(word_kinds(aval))))
    return array(list(map(Key, taken[::2], taken[1::2], strict=True)) if is_key(aval) else taken).reshape(aval.shape)


def split_words(words: Iterable[Scalar], avals: Sequence[Aval]) -> list[Scalars]:
    remaining = iter(words)
    return [from_words(remaining, aval) for aval in avals]
