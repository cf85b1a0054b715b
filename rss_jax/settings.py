"""Settings as people type them, checked against the annotations of whatever takes them."""

import dataclasses
import inspect
import math
import typing
from collections.abc import Callable, Mapping
from typing import Annotated, Any

import msgspec

from rss_jax.errors import InputError, unknown

Count = Annotated[int, msgspec.Meta(ge=1, le=2**31 - 1)]
Steps = Annotated[int, msgspec.Meta(ge=0, le=10**13)]
Seed = Annotated[int, msgspec.Meta(ge=0, le=2**31 - 1)]
Positive = Annotated[float, msgspec.Meta(gt=0)]
NonNegative = Annotated[float, msgspec.Meta(ge=0)]
Fraction = Annotated[float, msgspec.Meta(ge=0, le=1)]


def described(default: Any, description: str) -> Any:
    """A dataclass field, with the line that `--help` and the manual show for it."""
    return dataclasses.field(default=default, metadata={"help": description})


def _is_finite(value: Any) -> bool:
    if isinstance(value, tuple | list):
        return all(map(_is_finite, value))
    return not isinstance(value, float) or math.isfinite(value)


def convert(name: str, value: Any, annotation: Any) -> Any:
    """The value in its annotated type. Text is read leniently, so that "1e8" is a whole number."""
    plain = value.tolist() if hasattr(value, "tolist") else value  # NumPy's scalars and arrays
    try:
        converted = msgspec.convert(plain, annotation, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"{name} cannot be {value!r}: {str(error).replace('`', '')}.") from None
    if not _is_finite(converted):
        raise InputError(f"{name} cannot be {value!r}: it must be finite.")
    return converted


def annotations(target: Callable[..., Any]) -> dict[str, Any]:
    """The type of each named parameter of a function or a dataclass."""
    hints = typing.get_type_hints(target, include_extras=True)
    parameters = inspect.signature(target).parameters.values()
    return {p.name: hints.get(p.name, Any) for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)}


def checked(types: Mapping[str, Any], values: Mapping[str, Any], what: str) -> dict[str, Any]:
    for name in values:
        if name not in types:
            raise unknown(what, name, types)
    return {name: convert(name, value, types[name]) for name, value in values.items()}


def build[T](target: Callable[..., T], values: Mapping[str, Any], what: str) -> T:
    return target(**checked(annotations(target), values, what))
