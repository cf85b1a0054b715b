"""Machine code for a processor, kept on disk under a hash of all that it depends on."""

import contextlib
import dataclasses
import functools
import hashlib
import os
import pathlib
import tempfile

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
    def host() -> "Target":
        features = llvm.get_host_cpu_features()
        width = 16 if features.get("avx512f") else 8 if features.get("avx2") else 4
        return Target(llvm.get_process_triple(), llvm.get_host_cpu_name(), features.flatten(), width)

    def machine(self) -> llvm.TargetMachine:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
        return llvm.Target.from_triple(self.triple).create_target_machine(
            self.cpu, self.features, opt=2, reloc="pic", codemodel="small", jit=True
        )


def cache_directory() -> pathlib.Path:
    """RSS_JAX_CACHE, or else the user's cache folder."""
    return pathlib.Path(os.environ.get("RSS_JAX_CACHE") or platformdirs.user_cache_dir("rss_jax"))


def fingerprint(ir: str, target: Target) -> str:
    return hashlib.sha256(f"{llvmlite.__version__} {llvm.llvm_version_info} {target}\n{ir}".encode()).hexdigest()


def compile_object(ir: str, target: Target) -> bytes:
    """Code generation alone: the graph is already simplified, and LLVM's optimiser costs much and gains nothing."""
    module = llvm.parse_assembly(ir)
    module.triple = target.triple
    module.verify()
    return target.machine().emit_object(module)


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
