"""A quick refusal, in place of a process that the system kills."""

import pathlib

import jax
import psutil

from rss_jax.errors import InputError

_CONTAINER_LIMIT = pathlib.Path("/sys/fs/cgroup/memory.max")


def available_bytes() -> int:
    if stats := jax.local_devices()[0].memory_stats():  # an accelerator
        return stats["bytes_limit"] - stats["bytes_in_use"]
    limit = _CONTAINER_LIMIT.read_text().strip() if _CONTAINER_LIMIT.exists() else "max"
    free = psutil.virtual_memory().available
    return min(free, int(limit)) if limit.isdigit() else free


def require_memory(count: int, bytes_each: int, what: str) -> None:
    available = available_bytes()
    if count * bytes_each > available:
        raise InputError(
            f"{count:,} {what} need about {count * bytes_each / 1e9:,.1f} GB of memory, and {available / 1e9:,.1f} GB "
            f"is available. Use at most {available // bytes_each:,}."
        )
