"""What every benchmark states, and how it runs a command."""

import importlib.metadata
import os
import pathlib
import platform
import subprocess
import sys
import time
from collections.abc import Sequence
from typing import NamedTuple

import jax
import llvmlite.binding
import numpy as np
import psutil

from rss_jax.kernels.lanes.cache import Target


def hardware() -> str:
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
    versions = ", ".join(f"{name} {importlib.metadata.version(name)}" for name in ("jax", "mujoco", "llvmlite"))
    processor = f"{cores} cores of {llvmlite.binding.get_host_cpu_name()}, {Target.host().width} lanes"
    if jax.default_backend() != "cpu":
        processor = f"{jax.devices()[0].device_kind}, with {processor}"
    return f"{processor}; Python {platform.python_version()}, {versions}"


def print_table(rows: Sequence[Sequence[object]]) -> None:
    """As Markdown, headings first."""
    for row in rows[0], ["---"] * len(rows[0]), *rows[1:]:
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
    print()


def with_range(ratios: np.ndarray) -> str:
    return f"{np.median(ratios):.3g} ({ratios.min():.3g} to {ratios.max():.3g})"


def with_interval(scores: dict, name: str) -> str:
    return "{:.3f} [{:.3f}, {:.3f}]".format(scores[name], *scores[f"{name}_interval"])


class Usage(NamedTuple):
    seconds: float
    seconds_to_first_update: float
    peak_bytes: int


def train(out: pathlib.Path, *flags: str, **environment: str) -> Usage:
    """Runs the train command in a new process, as a user does."""
    command = [sys.executable, "-m", "rss_jax.train", "--out", str(out), *flags]
    start, first, peak, log = time.perf_counter(), 0.0, 0, out / "metrics.jsonl"
    process = psutil.Popen(command, env=os.environ | environment, stdout=subprocess.DEVNULL)
    while process.poll() is None:
        peak = max(peak, process.memory_info().rss)
        if not first and log.exists() and log.stat().st_size:
            first = time.perf_counter() - start
        time.sleep(0.05)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return Usage(time.perf_counter() - start, first, peak)
