import os
import pathlib
import subprocess
import sys

import pytest

os.environ.setdefault("RSS_JAX_CACHE", str(pathlib.Path(__file__).parents[1] / ".test_cache"))
os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")  # XLA spends far longer compiling toys than running them
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # many processes share a GPU
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [os.path.dirname(__file__), os.getenv("PYTHONPATH")]))

import jax
import toys

import rss_jax
from rss_jax import cli

cli.keep_compiled_programs()
jax.config.update("jax_compilation_cache_max_size", -1)  # a limit makes each write scan every entry
jax.config.update("jax_num_cpu_devices", 2)  # for shard_map, and for checkpoints that cross device layouts
for toy in toys.SPECS:
    rss_jax.register(toy)


@pytest.fixture(scope="session")
def go2():
    """One environment for many tests, so that its kernels are built once. Use `resized` for a fresh one."""
    return rss_jax.make_tensor("go2_stabilize", 64, episode_steps=30)


@pytest.fixture(scope="session")
def python():
    """Runs Python in a new process that can import the toy tasks."""

    def run(*args, check=True, cwd=None, **environment):
        environment = os.environ | environment
        result = subprocess.run(
            [sys.executable, *map(str, args)], capture_output=True, text=True, env=environment, cwd=cwd, check=False
        )
        assert not check or result.returncode == 0, result.stderr
        return result

    return run
