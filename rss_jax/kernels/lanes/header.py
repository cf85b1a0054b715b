"""The version and layout of XLA's foreign function interface, read from the C header that JAX ships."""

import ctypes
import functools
import pathlib
import re
from typing import Any

import jax


@functools.cache
def _source() -> str:
    return re.sub(r"//.*", "", pathlib.Path(jax.ffi.include_dir(), "xla/ffi/api/c_api.h").read_text())


def version() -> tuple[int, int]:
    major, minor = (int(re.findall(rf"#define XLA_FFI_API_{part} (\d+)", _source())[0]) for part in ("MAJOR", "MINOR"))
    return major, minor


@functools.cache
def _c_type(name: str) -> Any:
    if "*" in name or name in ("size_t", "int64_t"):
        return ctypes.c_int64
    members = re.search(rf"struct {name} {{(.*?)}}", _source(), re.DOTALL)
    if not members:
        return ctypes.c_int32  # an enum, an int, or a set of flags
    text = re.sub(r"_XLA_FFI_API_STRUCT_FIELD\((\w+)\)", r"void* \1", members[1])
    fields = [(field, _c_type(kind)) for kind, field in re.findall(r"(\w+\**)\s+(\w+);", text)]
    return type(name, (ctypes.Structure,), {"_fields_": fields})


def size(struct: str) -> int:
    return ctypes.sizeof(_c_type("XLA_FFI_" + struct))


def offset(path: str) -> int:
    """The offset in bytes of a member, named as in "CallFrame.args.size"."""
    struct, *members = path.split(".")
    kind, total = _c_type("XLA_FFI_" + struct), 0
    for member in members:
        total += getattr(kind, member).offset
        kind = dict(kind._fields_)[member]
    return total
