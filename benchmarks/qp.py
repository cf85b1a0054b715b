"""The QP layer beside qpax, on the same problems: python -m benchmarks.qp"""

import time
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import qpax
from jax import Array

from benchmarks import common
from rss_jax.kernels import lane_map, project

_SIZES, _ROUNDS, _SECONDS = [(12, 1), (20, 1), (4, 4), (12, 8), (20, 20)], 5, 0.05


def problems(count: int, n: int, m: int) -> list[Array]:
    """Feasible, in the box [-1, 1], with targets on both sides of it."""
    rng = np.random.default_rng(0)
    rows, inside = rng.normal(size=(count, m, n)), rng.uniform(-0.8, 0.8, (count, n, 1))
    floor = (rows @ inside)[..., 0] - rng.uniform(0.05, 1, (count, m))
    return [jnp.float32(x) for x in (rng.normal(size=(count, n)), rows, floor)]


def with_qpax(target: Array, rows: Array, floor: Array) -> Array:
    eye, limits = jnp.eye(len(target)), jnp.append(-floor, jnp.ones(2 * len(target)))
    return qpax.solve_qp(eye, -target, eye[:0], target[:0], jnp.vstack([-rows, eye, -eye]), limits, solver_tol=1e-4)[0]


def seconds(solve: Callable[..., Array], batches: list[list[Array]]) -> float:
    start, calls = time.perf_counter(), 0
    while time.perf_counter() - start < _SECONDS:
        calls += len([jax.block_until_ready(solve(*batch)) for batch in batches])
    return (time.perf_counter() - start) / calls


def main() -> None:
    print(common.hardware())
    rows = [["variables", "constraints", "batch", "ours, µs", "qpax, µs", "times qpax: median (range)", "median gap"]]
    for n, m in _SIZES:
        solvers = lane_map(lambda *problem: project(*problem).x), jax.jit(jax.vmap(with_qpax))
        data = problems(4096, n, m)
        for batches in [[x[i : i + 1] for x in data] for i in range(32)], [data]:
            gap = np.nanmedian([np.abs(solvers[0](*batch) - solvers[1](*batch)).max(1) for batch in batches])
            ours, theirs = np.transpose([[seconds(solve, batches) for solve in solvers] for _ in range(_ROUNDS)])
            times = [f"{1e6 * np.median(x):,.0f}" for x in (ours, theirs)]
            rows.append([n, m, len(batches[0][0]), *times, common.with_range(theirs / ours), f"{gap:.0e}"])
    common.print_table(rows)


if __name__ == "__main__":
    main()
