"""A kernel of width 1 as PTX, which XLA launches with one CUDA thread for each world."""

import functools
import json
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from rss_jax.kernels.lanes.cache import Target, fingerprint, object_code
from rss_jax.kernels.lanes.emit import Kernel

# A world's thread holds all the registers that it may, so blocks of one warp spread a small batch over the most cores.
_THREADS_PER_BLOCK = 32

_ENTRY = """
attributes #0 = {{ alwaysinline nounwind }}

define internal ptr @argument(ptr %frame, i64 %position) #0 {{
  %slot = getelementptr ptr, ptr %frame, i64 %position
  %data = load ptr, ptr %slot
  ret ptr %data
}}
define internal ptr @result(ptr %frame, i64 %position) #0 {{
  %results = getelementptr ptr, ptr %frame, i64 {operands}
  %data = call ptr @argument(ptr %results, i64 %position)
  ret ptr %data
}}

define ptx_kernel void @{name}(ptr %count, {parameters}) {{
  %frame = alloca [{buffers} x ptr]
  %scratch = alloca [{scratch_bytes} x i8], align 4
  %block = call i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()
  %thread = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  %start = mul i32 %block, {threads}
  %world = add i32 %start, %thread
  %worlds = load i32, ptr %count
  %needed = icmp ult i32 %world, %worlds
  br i1 %needed, label %run, label %end
run:
  {fill_frame}
  %first = zext i32 %world to i64
  call void @kernel(ptr %frame, ptr %scratch, i64 %first, i64 %first)
  br label %end
end:
  ret void
}}
"""


def with_entry(kernel: Kernel, name: str) -> str:
    """A whole module. Its entry takes the number of worlds, so that one kernel serves every batch size."""
    buffers = range(len(kernel.operands) + kernel.results)
    return kernel.ir + _ENTRY.format(
        name=name, operands=len(kernel.operands), buffers=len(buffers), scratch_bytes=kernel.scratch_bytes,
        threads=_THREADS_PER_BLOCK, parameters=", ".join(f"ptr noalias %buffer{i}" for i in buffers),
        fill_frame="\n".join(
            f"%slot{i} = getelementptr ptr, ptr %frame, i64 {i}\nstore ptr %buffer{i}, ptr %slot{i}" for i in buffers
        ),
    )  # fmt: skip


def load(kernel: Kernel, target: Target) -> Callable[..., Sequence[jax.Array]]:
    """A function of the results' shapes and the operands."""
    name = "rss_jax_lanes_" + fingerprint(kernel.ir, target)[:32]
    return functools.partial(_launch, name, object_code(with_entry(kernel, name), target).decode())


def _launch(name: str, ptx: str, shapes: Sequence[Any], *operands: jax.Array) -> Sequence[jax.Array]:
    worlds = shapes[0].shape[0]
    launch = {
        "name": name, "kernel_type": "ptx", "kernel_data": ptx, "shared_mem_bytes": 0,
        "grid_x": -(-worlds // _THREADS_PER_BLOCK), "grid_y": 1, "grid_z": 1,
        "block_x": _THREADS_PER_BLOCK, "block_y": 1, "block_z": 1,
    }  # fmt: skip
    attributes = "{" + ", ".join(f"{key} = {json.dumps(value)}" for key, value in launch.items()) + "}"
    foreign = jax.ffi.ffi_call(
        "__gpu$xla.gpu.ptx", shapes, vmap_method="sequential", custom_call_api_version=2,
        legacy_backend_config=attributes,
    )  # fmt: skip
    return foreign(np.uint32(worlds), *operands)
