"""Primitives written in simpler ones, as ordinary JAX, for the interpreter to trace.

LLVM would turn a vector sin or exp into one library call for each lane. These are polynomials on a reduced range.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

_LN2_HEAD = 0.693359375  # few bits, so that its product with a whole number is exact
_HALF_PI_PARTS = 1.5703125, 4.837512969970703e-4, math.pi / 2 - 1.5703125 - 4.837512969970703e-4
_LARGEST, _SMALLEST = float(np.finfo(np.float32).max), float(np.finfo(np.float32).tiny)


def _polynomial(x: Array, coefficients: Sequence[float]) -> Array:
    result = jnp.full_like(x, coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        result = result * x + coefficient
    return result


def _interpolate(f: Callable[[float], float], x: Array, low: float, high: float, degree: int) -> Array:
    """f(x) for x in [low, high], from the polynomial through f's values at the Chebyshev points."""
    middle, radius = (high + low) / 2, (high - low) / 2
    series = np.polynomial.chebyshev.chebinterpolate(np.vectorize(lambda t: f(middle + radius * t)), degree)
    return _polynomial((x - middle) / radius, np.polynomial.chebyshev.cheb2poly(series).tolist())


def _bits(x: Array) -> Array:
    return lax.bitcast_convert_type(x, jnp.int32)


def _float(bits: Array) -> Array:
    return lax.bitcast_convert_type(bits, jnp.float32)


def _odd(x: Array, magnitude: Array) -> Array:
    return jnp.where(x < 0, -magnitude, magnitude)


def _nearest(x: Array) -> tuple[Array, Array]:
    """The nearest whole number, as a float and as an integer, for |x| < 2**22."""
    shifted = x + 1.5 * 2**23  # the sum has no bits left for a fraction
    return shifted - 1.5 * 2**23, _bits(shifted) - 0x4B400000


def _sine(x: Array, quarter_turns: int) -> Array:
    turns, quadrant = _nearest(x * (2 / math.pi))
    for part in _HALF_PI_PARTS:
        x = x - turns * part
    x = jnp.clip(x, -1.0, 1.0)  # keeps the answer bounded where the reduction has run out of digits
    sine = x * _polynomial(x * x, [(-1) ** k / math.factorial(2 * k + 1) for k in range(5)])
    cosine = _polynomial(x * x, [(-1) ** k / math.factorial(2 * k) for k in range(5)])
    quadrant += quarter_turns
    result = jnp.where(quadrant & 1 != 0, cosine, sine)
    return jnp.where(quadrant & 2 != 0, -result, result)


def _small_expm1(x: Array) -> Array:
    return x * _polynomial(x, [1 / math.factorial(k) for k in range(1, 8)])


def _exp(x: Array) -> Array:
    x = jnp.clip(x, -104.0, 89.0)
    doublings, exponent = _nearest(x / math.log(2))
    mantissa = 1 + _small_expm1(x - doublings * _LN2_HEAD - doublings * (math.log(2) - _LN2_HEAD))
    half = exponent >> 1  # two factors, because 2**128 is not a float
    return mantissa * _float((half + 127) << 23) * _float((exponent - half + 127) << 23)


def _expm1(x: Array) -> Array:
    return jnp.where(jnp.abs(x) < 0.35, _small_expm1(x), _exp(x) - 1)


def _log(x: Array) -> Array:
    exponent = (_bits(x) - int(np.float32(math.sqrt(0.5)).view(np.int32))) >> 23
    mantissa = _float(_bits(x) - (exponent << 23))
    s = (mantissa - 1) / (mantissa + 1)
    result = exponent * math.log(2) + s * _polynomial(s * s, [2 / (2 * k + 1) for k in range(5)])
    special = jnp.where(jnp.abs(x) < _SMALLEST, -jnp.inf, jnp.where(x < 0, jnp.nan, x))
    return jnp.where((x >= _SMALLEST) & (x <= _LARGEST), result, special)


def _log1p(x: Array) -> Array:
    rounded = 1 + x
    return jnp.where(jnp.abs(x) < 0.5, _log(rounded) - (rounded - 1 - x) / rounded, _log(rounded))


def _tanh(x: Array) -> Array:
    grown = _expm1(2 * jnp.minimum(jnp.abs(x), 10.0))
    return _odd(x, grown / (grown + 2))


def _half_exp(x: Array) -> Array:
    root = _exp(jnp.abs(x) / 2)
    return root / 2 * root


def _sinh(x: Array) -> Array:
    return jnp.where(jnp.abs(x) < 10, (_expm1(x) - _expm1(-x)) / 2, _odd(x, _half_exp(x)))


def _asinh(x: Array) -> Array:
    a = jnp.abs(x)
    return _odd(x, jnp.where(a > 1e4, _log(a) + math.log(2), _log1p(a + a * a / (1 + jnp.sqrt(1 + a * a)))))


def _acosh(x: Array) -> Array:
    return jnp.where(x > 1e4, _log(x) + math.log(2), _log1p(x - 1 + jnp.sqrt(x - 1) * jnp.sqrt(x + 1)))


def _atan2(y: Array, x: Array) -> Array:
    rise, run = jnp.abs(y), jnp.abs(x)
    small, large = jnp.minimum(rise, run), jnp.maximum(rise, run)
    slope = jnp.where(large == 0, 0.0, jnp.where(small == large, 1.0, small / large))
    angle = slope * _interpolate(lambda s: math.atan(math.sqrt(s)) / math.sqrt(s), slope * slope, 0, 1, 9)
    angle = jnp.where(rise > run, math.pi / 2 - angle, angle)
    angle = jnp.where(_bits(x) < 0, math.pi - angle, angle)
    return jnp.where(_bits(y) < 0, -angle, angle)


def _erfc(x: Array) -> Array:
    def scaled(t: float) -> float:
        return math.erfc(2 / t - 2) * math.exp((2 / t - 2) ** 2) / t

    t = 2 / (2 + jnp.minimum(jnp.abs(x), 10.0))
    tail = _exp(-x * x) * t * _interpolate(scaled, t, 1 / 6, 1, 10)
    return jnp.where(x < 0, 2 - tail, tail)


def _erf(x: Array) -> Array:
    series = [2 / math.sqrt(math.pi) * (-1) ** k / (math.factorial(k) * (2 * k + 1)) for k in range(7)]
    return jnp.where(jnp.abs(x) < 0.5, x * _polynomial(x * x, series), 1 - _erfc(x))


def _erf_inv(x: Array) -> Array:
    """The coefficients are those of M. Giles, "Approximating the erfinv function" (2011), which XLA also uses."""
    centre = (1.50140941, 0.246640727, -0.00417768164, -0.00125372503, 0.00021858087, -4.39150654e-06,
              -3.5233877e-06, 3.43273939e-07, 2.81022636e-08)  # fmt: skip
    tail = (2.83297682, 1.00167406, 0.00943887047, -0.0076224613, 0.00573950773, -0.00367342844, 0.00134934322,
            0.000100950558, -0.000200214257)  # fmt: skip
    w = -_log((1 - x) * (1 + x))
    factor = jnp.where(w < 5, _polynomial(w - 2.5, centre), _polynomial(jnp.sqrt(w) - 3, tail))
    return x * jnp.where(jnp.abs(x) == 1, jnp.inf, factor)


def _pow(x: Array, exponent: Array) -> Array:
    y = exponent.astype(jnp.float32)
    magnitude = jnp.where((y == 0) | (jnp.abs(x) == 1), 1.0, _exp(y * _log(jnp.abs(x))))
    whole = jnp.floor(y) == y
    signed = jnp.where((x < 0) & whole & (jnp.floor(y / 2) * 2 != y), -magnitude, magnitude)
    return jnp.where((x < 0) & (x >= -_LARGEST) & ~whole, jnp.nan, signed)


def _round(x: Array, rounding_method: lax.RoundingMethod) -> Array:
    below = jnp.floor(jnp.abs(x))
    tie_goes_up = jnp.floor(below / 2) * 2 != below if rounding_method == lax.RoundingMethod.TO_NEAREST_EVEN else True
    fraction = jnp.abs(x) - below
    return _odd(x, below + ((fraction > 0.5) | ((fraction == 0.5) & tie_goes_up)))


def _sign(x: Array) -> Array:
    one = jnp.ones_like(x)
    return jnp.where(x > 0, one, jnp.where(x < 0, -one, x))


def _ignoring_accuracy(f: Callable[..., Array]) -> Callable[..., Array]:
    return lambda *xs, **_: f(*xs)


_PLAIN: dict[str, Callable[..., Any]] = {
    "sin": lambda x: _sine(x, 0),
    "cos": lambda x: _sine(x, 1),
    "tan": lambda x: _sine(x, 0) / _sine(x, 1),
    "asin": lambda x: _atan2(x, jnp.sqrt((1 - x) * (1 + x))),
    "acos": lambda x: _atan2(jnp.sqrt((1 - x) * (1 + x)), x),
    "atan": lambda x: _atan2(x, jnp.ones_like(x)),
    "atan2": _atan2,
    "exp": _exp,
    "exp2": lambda x: _exp(x * math.log(2)),
    "expm1": _expm1,
    "log": _log,
    "log2": lambda x: _log(x) / math.log(2),
    "log1p": _log1p,
    "logistic": lambda x: 1 / (1 + _exp(-x)),
    "sinh": _sinh,
    "cosh": lambda x: _half_exp(x) + _exp(-jnp.abs(x)) / 2,
    "tanh": _tanh,
    "asinh": _asinh,
    "acosh": _acosh,
    "atanh": lambda x: (_log1p(x) - _log1p(-x)) / 2,
    "erf": _erf,
    "erfc": _erfc,
    "erf_inv": _erf_inv,
    "pow": _pow,
    "rsqrt": lambda x: 1 / jnp.sqrt(x),
    "cbrt": lambda x: _odd(x, _exp(_log(jnp.abs(x)) / 3)),
    "sign": _sign,
    "clamp": lambda low, x, high: jnp.minimum(jnp.maximum(x, low), high),
    "is_finite": lambda x: jnp.abs(x) <= _LARGEST,
    "one_minus_square": lambda x: (1 - x) * (1 + x),
}
EXPANSIONS: dict[str, Callable[..., Array]] = {
    **{name: _ignoring_accuracy(f) for name, f in _PLAIN.items()},
    "round": _round,
}
