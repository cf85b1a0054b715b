"""The handler through which XLA runs a kernel.

The caller and the threads of XLA's pool take chunks of worlds from one counter. The caller waits for the chunks and
never for the tasks: a task may start after the call has returned, so the job is on the heap and its last user frees it.
"""

import ctypes
import itertools
import re
from collections.abc import Callable, Sequence

import jax
import llvmlite.binding as llvm

from rss_jax.kernels.lanes import header
from rss_jax.kernels.lanes.cache import Target, fingerprint, object_code
from rss_jax.kernels.lanes.emit import Kernel

OPERATIONS_PER_CHUNK = 20_000  # less work than this is not worth handing to another thread

# Two shorthands are expanded below: `%x = get TYPE %p, Struct.member` and `set TYPE VALUE, %p, Struct.member`.
_HANDLER = """
declare ptr @malloc(i64)
declare ptr @aligned_alloc(i64, i64)
declare void @free(ptr)
declare i32 @sched_yield()

; Without the widths LLVM splits each vector in two. Without the alignment each spill straddles two cache lines.
attributes #0 = {{
  noinline nounwind alignstack=64 "stackrealign" "prefer-vector-width"="512" "min-legal-vector-width"="512"
}}

define internal ptr @data(ptr %buffers, i64 %position) {{
  %slot = getelementptr ptr, ptr %buffers, i64 %position
  %buffer = load ptr, ptr %slot
  %data = get ptr %buffer, Buffer.data
  ret ptr %data
}}
define internal ptr @argument(ptr %frame, i64 %position) {{
  %buffers = get ptr %frame, CallFrame.args.args
  %data = call ptr @data(ptr %buffers, i64 %position)
  ret ptr %data
}}
define internal ptr @result(ptr %frame, i64 %position) {{
  %buffers = get ptr %frame, CallFrame.rets.rets
  %data = call ptr @data(ptr %buffers, i64 %position)
  ret ptr %data
}}

define internal void @work(ptr %job) {{
  %worlds = get i64 %job, Job.worlds
  %frame = get ptr %job, Job.frame
  %last = sub i64 %worlds, 1
  %taken = getelementptr i8, ptr %job, i64 {job[taken]}
  %finished = getelementptr i8, ptr %job, i64 {job[finished]}
  %scratch = call ptr @aligned_alloc(i64 64, i64 {scratch_bytes})
  br label %take
take:
  %start = atomicrmw add ptr %taken, i64 {chunk} monotonic
  %limit = add i64 %start, {chunk}
  %stop = call i64 @llvm.smin.i64(i64 %limit, i64 %worlds)
  %any = icmp slt i64 %start, %worlds
  br i1 %any, label %block, label %end
block:
  %first = phi i64 [%start, %take], [%next, %block]
  call void @kernel(ptr %frame, ptr %scratch, i64 %first, i64 %last)
  %next = add i64 %first, {width}
  %more = icmp slt i64 %next, %stop
  br i1 %more, label %block, label %report
report:
  atomicrmw add ptr %finished, i64 1 release
  br label %take
end:
  call void @free(ptr %scratch)
  ret void
}}
define internal void @leave(ptr %job) {{
  %users = getelementptr i8, ptr %job, i64 {job[users]}
  %before = atomicrmw sub ptr %users, i64 1 acq_rel
  %alone = icmp eq i64 %before, 1
  %garbage = select i1 %alone, ptr %job, ptr null
  call void @free(ptr %garbage)
  ret void
}}
define internal void @task(ptr %job) {{
  call void @work(ptr %job)
  call void @leave(ptr %job)
  ret void
}}

define ptr @handler(ptr %frame) {{
  %count_request = alloca [{count_size} x i8], align 8
  %task_request = alloca [{task_size} x i8], align 8
  %count = alloca i64
  %extension = get ptr %frame, CallFrame.extension_start
  %plain = icmp eq ptr %extension, null
  br i1 %plain, label %call, label %query
query:
  %metadata = get ptr %extension, Metadata_Extension.metadata
  set i32 {major}, %metadata, Metadata.api_version.major_version
  set i32 {minor}, %metadata, Metadata.api_version.minor_version
  set i32 0, %metadata, Metadata.traits
  ret ptr null
call:
  %api = get ptr %frame, CallFrame.api
  %context = get ptr %frame, CallFrame.ctx
  %results = get ptr %frame, CallFrame.rets.rets
  %result = load ptr, ptr %results
  %shape = get ptr %result, Buffer.dims
  %worlds = load i64, ptr %shape
  %padded = add i64 %worlds, {chunk_less_one}
  %chunks = udiv i64 %padded, {chunk}

  store i64 1, ptr %count
  set i64 {count_size}, %count_request, ThreadPool_NumThreads_Args.struct_size
  set ptr null, %count_request, ThreadPool_NumThreads_Args.extension_start
  set ptr %context, %count_request, ThreadPool_NumThreads_Args.ctx
  set ptr %count, %count_request, ThreadPool_NumThreads_Args.num_threads
  %count_threads = get ptr %api, Api.XLA_FFI_ThreadPool_NumThreads
  call ptr %count_threads(ptr %count_request)
  %pool = load i64, ptr %count
  %useful = call i64 @llvm.smin.i64(i64 %pool, i64 %chunks)
  %threads = call i64 @llvm.smax.i64(i64 %useful, i64 1)

  %job = call ptr @malloc(i64 {job_size})
  set i64 0, %job, Job.taken
  set i64 0, %job, Job.finished
  set i64 %threads, %job, Job.users
  set i64 %worlds, %job, Job.worlds
  set ptr %frame, %job, Job.frame
  set i64 {task_size}, %task_request, ThreadPool_Schedule_Args.struct_size
  set ptr null, %task_request, ThreadPool_Schedule_Args.extension_start
  set ptr %context, %task_request, ThreadPool_Schedule_Args.ctx
  set ptr @task, %task_request, ThreadPool_Schedule_Args.task
  set ptr %job, %task_request, ThreadPool_Schedule_Args.data
  %schedule = get ptr %api, Api.XLA_FFI_ThreadPool_Schedule
  br label %spawn
spawn:
  %started = phi i64 [1, %call], [%one_more, %another]
  %short = icmp slt i64 %started, %threads
  br i1 %short, label %another, label %join
another:
  call ptr %schedule(ptr %task_request)
  %one_more = add i64 %started, 1
  br label %spawn
join:
  call void @work(ptr %job)
  %finished = getelementptr i8, ptr %job, i64 {job[finished]}
  br label %wait
wait:
  %done = load atomic i64, ptr %finished acquire, align 8
  %busy = icmp slt i64 %done, %chunks
  br i1 %busy, label %pause, label %end
pause:
  call i32 @sched_yield()
  br label %wait
end:
  call void @leave(ptr %job)
  ret ptr null
}}
"""
_JOB = {member: 8 * i for i, member in enumerate(("taken", "finished", "users", "worlds", "frame"))}
_ENGINES: dict[str, tuple] = {}  # an engine owns its machine code, so it must outlive every call


def with_handler(kernel: Kernel) -> str:
    """A whole module, which exports @handler."""
    major, minor = header.version()
    chunk = kernel.width * -(-OPERATIONS_PER_CHUNK // (kernel.operations + 100))
    text = _HANDLER.format(
        major=major, minor=minor, job=_JOB, job_size=8 * len(_JOB), width=kernel.width, chunk=chunk,
        chunk_less_one=chunk - 1, scratch_bytes=kernel.scratch_bytes + 64,
        count_size=header.size("ThreadPool_NumThreads_Args"), task_size=header.size("ThreadPool_Schedule_Args"),
    )  # fmt: skip
    numbers = itertools.count()

    def access(template: str, match: re.Match[str]) -> str:
        *words, pointer, path = match.groups()
        offset = _JOB[path.removeprefix("Job.")] if path.startswith("Job.") else header.offset(path)
        member = f"%member{next(numbers)}"
        return f"{member} = getelementptr i8, ptr {pointer}, i64 {offset}\n  {template.format(*words)}, ptr {member}"

    text = re.sub(r"(%\w+) = get (\w+) (%\w+), (\S+)", lambda match: access("{} = load {}", match), text)
    text = re.sub(r"set (\w+ \S+), (%\w+), (\S+)", lambda match: access("store {}", match), text)
    return kernel.ir + text


def load(kernel: Kernel, target: Target) -> Callable[..., Sequence[jax.Array]]:
    """A function of the results' shapes and the operands.

    The handler's name follows from the code, so XLA's own disk cache stays valid from one process to the next.
    """
    ir = with_handler(kernel)
    name = "rss_jax_lanes_" + fingerprint(ir, target)[:32]
    if name not in _ENGINES:
        # JITLink keeps an object in one piece. The older linkers may put constants over 2 GB from the code, and abort.
        engine = llvm.create_lljit_compiler(target.machine(), use_jit_link=True)
        builder = llvm.JITLibraryBuilder().add_object_img(object_code(ir, target)).add_current_process()
        library = builder.export_symbol("handler").link(engine, name)
        handler = ctypes.c_void_p(library["handler"])
        jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(handler), platform="cpu")
        _ENGINES[name] = engine, library
    return lambda shapes, *operands: jax.ffi.ffi_call(name, shapes, vmap_method="sequential")(*operands)
