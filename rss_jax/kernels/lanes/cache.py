"""Machine code for a processor, kept on disk under a hash of all that it depends on."""

import contextlib
import dataclasses
import functools
import hashlib
import os
import pathlib
import tempfile

import jax
import llvmlite
import llvmlite.binding as llvm
import platformdirs

MAX_CACHE_BYTES = 2**29
_DIGEST_BYTES = 32


@dataclasses.dataclass(frozen=True)
class Target:
    """A processor, in LLVM's terms, and the number of worlds in a block."""

    triple: str
    cpu: str
    features: str
    width: int

    @staticmethod
    @functools.cache
    def host() -> Target:
        features = llvm.get_host_cpu_features()
        width = 16 if features.get("avx512f") else 8 if features.get("avx2") else 4
        return Target(llvm.get_process_triple(), llvm.get_host_cpu_name(), features.flatten(), width)

    @staticmethod
    def cuda() -> Target:
        """The driver compiles this PTX for any card since Turing."""
        return Target("nvptx64-nvidia-cuda", "sm_75", "+ptx70", 1)

    @staticmethod
    def default() -> Target:
        return Target.cuda() if on_cuda() else Target.host()

    @property
    def is_cuda(self) -> bool:
        return self == Target.cuda()

    def machine(self) -> llvm.TargetMachine:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
        return llvm.Target.from_triple(self.triple).create_target_machine(
            self.cpu, self.features, opt=2, reloc="pic", codemodel="small", jit=True
        )


def on_cuda() -> bool:
    return "cuda" in jax.devices()[0].client.platform_version


def cache_directory() -> pathlib.Path:
    """RSS_JAX_CACHE, or else the user's cache folder."""
    return pathlib.Path(os.environ.get("RSS_JAX_CACHE") or platformdirs.user_cache_dir("rss_jax"))


def fingerprint(ir: str, target: Target) -> str:
    return hashlib.sha256(f"{llvmlite.__version__} {llvm.llvm_version_info} {target}\n{ir}".encode()).hexdigest()


def compile_object(ir: str, target: Target) -> bytes:
    """An object file, or PTX. The graph is already simplified, and LLVM's optimiser costs much and gains nothing."""
    module, machine = llvm.parse_assembly(ir), target.machine()
    module.triple = target.triple
    module.verify()
    if not target.is_cuda:
        return machine.emit_object(module)
    # Only once the kernel is inside its entry can LLVM tell global memory from a thread's own.
    module.data_layout = str(machine.target_data)
    passes = llvm.create_new_module_pass_manager()
    passes.add_always_inliner_pass()
    passes.add_sroa_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    return machine.emit_assembly(module).encode()


def object_code(ir: str, target: Target) -> bytes:
    """A missing, damaged or unwritable cache costs only time."""
    path = cache_directory() / "kernels" / fingerprint(ir, target)
    with contextlib.suppress(OSError):
        stored = path.read_bytes()
        if hashlib.sha256(stored[_DIGEST_BYTES:]).digest() == stored[:_DIGEST_BYTES]:
            return stored[_DIGEST_BYTES:]
    code = compile_object(ir, target)
    with contextlib.suppress(OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
            file.write(hashlib.sha256(code).digest() + code)
        os.replace(file.name, path)
        _drop_oldest(path.parent)
    return code


def _drop_oldest(folder: pathlib.Path) -> None:
    total = 0
    for path in sorted(folder.iterdir(), key=lambda path: -path.stat().st_mtime):
        total += path.stat().st_size
        if total > MAX_CACHE_BYTES:
            path.unlink()
