"""The lanes back end on a CUDA card, beside XLA on the same card: python -m benchmarks.gpu"""

import functools
import time
from collections.abc import Callable

import jax
import numpy as np

import rss_jax
from benchmarks import common, speed
from rss_jax import cli
from rss_jax.kernels import lane_map


def physics(step: Callable, recording: speed.Recording, worlds: int) -> speed.Entrant:
    """The recorded steps, as one batch."""
    inputs = jax.tree.map(lambda x: np.concatenate(x[::-1])[:worlds], (recording.states, recording.ctrl))
    run = functools.partial(step, *jax.device_put(inputs))
    return lambda: sum(map(len, jax.block_until_ready([run() for _ in range(4)])))


def rates(entrant: speed.Entrant) -> np.ndarray:
    def timed() -> float:
        start = time.perf_counter()
        return entrant() / (time.perf_counter() - start)

    return np.array([timed() for _ in range(1 + speed.ROUNDS)][1:])


def main() -> None:
    cli.keep_compiled_programs()
    print(common.hardware())
    lanes, xla = (rss_jax.make_tensor(speed.TASK, speed.WORLDS, backend=backend) for backend in ("lanes", "xla"))
    recording = speed.Recording(lanes)
    speed.physics(lanes, recording)  # for its error against C
    ours, mjx = lane_map(speed.own_step(lanes)), jax.jit(jax.vmap(speed.mjx_step(recording.model)))
    pairs = {
        **{
            f"physics, {worlds:,} worlds; the peer is `jax.vmap(mjx.step)`": [
                physics(step, recording, worlds) for step in (ours, mjx)
            ]
            for worlds in (speed.WORLDS, 32_768)
        },
        f"`step_tensor`, {speed.WORLDS:,} worlds; the peer is `xla`": map(speed.step_tensor, (lanes, xla)),
        f"`model.learn`, {speed.WORLDS:,} worlds; the peer is `xla`": map(speed.learn, (lanes, xla)),
    }
    rows = [["", "control steps/s", "the peer's", f"ratio: median (range) of {speed.ROUNDS}"]]
    for name, pair in pairs.items():
        own, theirs = map(rates, pair)
        rows.append([name, f"{np.median(own):,.0f}", f"{np.median(theirs):,.0f}", common.with_range(own / theirs)])
    common.print_table(rows)


if __name__ == "__main__":
    main()
