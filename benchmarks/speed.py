"""Every speed ratio, each beside its peer: python -m benchmarks.speed

"C" is `mujoco.batch` stepping `task.mj_model`: physics alone, on all cores. Entrants take turns with it, and a ratio
is the median over those rounds, so that a machine whose speed drifts does not favour either.
"""

import argparse
import functools
import multiprocessing
import os
import pathlib
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from mujoco.batch import Batch

import rss_jax
from benchmarks import common
from rss_jax.kernels import lane_map
from rss_jax.runs.directory import RunDirectory
from rss_jax.runs.logs import read_records
from rss_jax.tasks.go2.model import DEFAULT_ANGLES, SUBSTEPS
from rss_jax.tasks.go2.system import ACTION_SCALE
from rss_jax.tasks.physics.engine import mjx
from rss_jax.tasks.physics.types import Drive, Sim

TASK, WORLDS, ROUNDS = "go2_stabilize", 4096, 5
_RECORDED_WORLDS, _RECORDED_STEPS, _MJX_WORLDS = 1024, 50, 256

Entrant = Callable[[], int]  # does some work, and returns the number of control steps in it
Step = Callable[[Sim, jax.Array], jax.Array]  # one world's control step, which gives the velocities reached
_in_worker: dict[str, Callable[[], jax.Array]] = {}


class Recording:
    """Robots under uniformly random actions in C, which start again when they fall. All engines redo these steps."""

    def __init__(self, env: Any) -> None:
        self.model, rng = env.task.mj_model, np.random.default_rng(0)
        self._batch = Batch(self.model, _RECORDED_WORLDS)
        spawn = jax.tree.map(np.array, env.batch.reset(jax.random.split(jax.random.key(0), _RECORDED_WORLDS))[0])
        self.ctrl = np.float32(
            DEFAULT_ANGLES + ACTION_SCALE * rng.uniform(-1, 1, (_RECORDED_STEPS, _RECORDED_WORLDS, 12))
        )
        sim, states, reached, falls = spawn.world.sim, [], [], 0
        for ctrl in self.ctrl:
            states.append(sim)
            qpos, qvel, qacc = self._step(sim, ctrl)[0]
            reached.append(qvel)
            fallen = (qpos[:, 2] < 0.12) | (np.square(qpos[:, 4:6]).sum(1) > 0.33)
            falls += fallen.sum()
            after = (np.where(fallen[:, None], a, b) for a, b in zip(spawn.world.sim, (qpos, qvel, qacc), strict=False))
            sim = Sim(*(x.astype(np.float32) for x in after), sim.fault)
        self.states, self.reached = jax.tree.map(lambda *x: np.stack(x), *states), np.stack(reached)
        self._check_realistic(falls)

    def _check_realistic(self, falls: int) -> None:
        data, contacts = mujoco.MjData(self.model), []
        for data.qpos in self.states.qpos[-1]:
            mujoco.mj_forward(self.model, data)
            contacts.append(data.ncon)
        speed, option = np.abs(self.reached[..., 6:]).mean(), self.model.opt
        assert min(speed, np.mean(contacts)) > 1, "the robots must move and touch"
        assert falls > 0, "the robots must fall"
        print(
            f"{self.ctrl[..., 0].size:,} control steps of {SUBSTEPS} substeps of {option.timestep} s: joints at "
            f"{speed:.1f} rad/s, {np.mean(contacts):.1f} contacts a robot, {falls} falls. "
            f"{self.model.geom_contype.sum()} feet collide with a plane. {mujoco.mjtSolver(option.solver).name} with "
            f"at most {option.iterations} iterations, {mujoco.mjtIntegrator(option.integrator).name}.\n"
        )

    def _step(self, sim: Sim, ctrl: np.ndarray) -> tuple[list[np.ndarray], float]:
        fields = [self._batch.bind(name) for name in ("qpos", "qvel", "qacc_warmstart", "ctrl")]
        for field, values in zip(fields, [*sim[:3], ctrl], strict=True):
            field[:] = values
        start = time.perf_counter()
        self._batch.step(nstep=SUBSTEPS)
        seconds = time.perf_counter() - start
        return [field.copy() for field in fields[:3]], seconds

    def rate_of_c(self) -> float:
        """Only the time inside the engine counts."""
        steps = (self._step(Sim._make(x[t] for x in self.states), ctrl) for t, ctrl in enumerate(self.ctrl))
        return self.ctrl[..., 0].size / sum(seconds for _, seconds in steps)


def own_step(env: Any) -> Step:
    def step(sim: Sim, ctrl: jax.Array) -> jax.Array:
        drive = Drive(jnp.tile(ctrl, (SUBSTEPS, 1)), jnp.zeros((env.task.mj_model.nbody, 6)), {})
        return env.task.system.engine.step(sim, drive).qvel

    return step


def physics(env: Any, recording: Recording) -> Entrant:
    batched, inputs = lane_map(own_step(env)), jax.device_put((recording.states, recording.ctrl))
    redo = jax.jit(lambda inputs: jax.lax.map(lambda x: batched(*x), inputs))
    errors = np.abs(redo(inputs) - recording.reached).max(-1)
    median, high = np.percentile(errors, [50, 99])
    print(f"A robot's largest error against C in joint velocity: median {median:.1e}, 99th percentile {high:.1e}.\n")
    return lambda: sum(jax.block_until_ready(redo(inputs)).size // recording.model.nv for _ in range(8))


def mjx_step(mj_model: mujoco.MjModel) -> Step:
    model, blank = mjx.put_model(mj_model, impl="jax"), mjx.make_data(mj_model, impl="jax")

    def step(sim: Sim, ctrl: jax.Array) -> jax.Array:
        data = blank.replace(qpos=sim.qpos, qvel=sim.qvel, qacc_warmstart=sim.qacc, ctrl=ctrl)
        return jax.lax.fori_loop(0, SUBSTEPS, lambda _, data: mjx.step(model, data), data).qvel

    return step


def _start_mjx(core: int, mj_model: mujoco.MjModel, inputs: tuple[Sim, np.ndarray]) -> None:
    os.sched_setaffinity(0, {core})
    _in_worker["step"] = functools.partial(jax.jit(jax.vmap(mjx_step(mj_model))), *jax.device_put(inputs))


def _run_mjx() -> int:
    return sum(len(jax.block_until_ready(_in_worker["step"]())) for _ in range(8))


def vmapped_mjx(recording: Recording) -> Entrant:
    """A process to each core. In one process, two of jaxlib's batched factorisations can deadlock two cores."""
    inputs = jax.tree.map(lambda x: x[-1, :_MJX_WORLDS], (recording.states, recording.ctrl))
    workers = [
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _start_mjx, (core, recording.model, inputs))
        for core in os.sched_getaffinity(0)
    ]
    return lambda: sum(job.result() for job in [worker.submit(_run_mjx) for worker in workers])


def step_tensor(env: Any) -> Entrant:
    actions = jax.device_put(list(np.random.default_rng(0).uniform(-1, 1, (100, WORLDS, 12)).astype(np.float32)))
    env.reset()

    def loop() -> int:
        for action in actions:
            env.step_tensor(action)
        assert env.metrics()["episodes"] > WORLDS, "the worlds must reset"  # reading them waits for the last step
        return len(actions) * WORLDS

    return loop


def learn(env: Any) -> Entrant:
    model = rss_jax.PPO("MlpPolicy", env)
    return lambda: -model.num_timesteps + model.learn(2e5).num_timesteps


def race(make: Callable[[], Entrant], recording: Recording) -> tuple[float, np.ndarray, np.ndarray]:
    """The seconds to build and first run an entrant, then its rate and C's in each round."""
    start, entrant, rates = time.perf_counter(), make(), []
    entrant()
    built = time.perf_counter() - start
    for _ in range(ROUNDS):
        start = time.perf_counter()
        rates.append((entrant() / (time.perf_counter() - start), recording.rate_of_c()))
    return built, *np.transpose(rates)


def main_job(recording: Recording, seed: int, out: pathlib.Path | None) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder, rates_of_c = pathlib.Path(name), [recording.rate_of_c() for _ in range(3)]
        out = out or folder / "cold"
        cold = common.train(out, "--task", TASK, "--seed", str(seed), RSS_JAX_CACHE=name)
        rates_of_c += [recording.rate_of_c() for _ in range(3)]
        warm = common.train(folder / "warm", "--task", TASK, "--steps", "1", RSS_JAX_CACHE=name)
        first, *_, last = read_records(RunDirectory(out))
    rate = (last["steps"] - first["steps"]) / (last["time/seconds"] - first["time/seconds"])
    print(
        f"The main job: {cold.seconds:.0f} s from cold caches, and {cold.peak_bytes / 1e9:.2f} GB at the peak. It "
        f"trains at {rate:,.0f} steps/s, which is {rate / np.median(rates_of_c):.1f} times C. The first update ends "
        f"after {cold.seconds_to_first_update:.1f} s when cold, and {warm.seconds_to_first_update:.1f} s when warm."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="leave out the main job, which takes minutes")
    parser.add_argument("--seed", type=int, default=0, help="of the main job")
    parser.add_argument("--out", type=pathlib.Path, help="keep the main job's run here")
    flags = parser.parse_args()
    print(common.hardware())
    env = rss_jax.make_tensor(TASK, WORLDS)
    recording = Recording(env)
    entrants = {
        "physics on lanes": lambda: physics(env, recording),
        f"`step_tensor`, {WORLDS:,} worlds": lambda: step_tensor(env),
        "`jax.vmap(mjx.step)`": lambda: vmapped_mjx(recording),
        "`model.learn`, one player": lambda: learn(env.resized(2048)),
        "`model.learn`, two players": lambda: learn(rss_jax.make_tensor(TASK, 2048, adversary=True)),
    }
    results = {name: race(make, recording) for name, make in entrants.items()}
    rate_of_mjx = np.median(results["`jax.vmap(mjx.step)`"][1])
    rows = [["", "control steps/s", "C", f"times C: median (range) of {ROUNDS}", "times MJX", "build and first run, s"]]
    for name, (built, ours, theirs) in results.items():
        ratio, rate = common.with_range(ours / theirs), np.median(ours)
        rows.append(
            [name, f"{rate:,.0f}", f"{np.median(theirs):,.0f}", ratio, f"{rate / rate_of_mjx:.0f}", f"{built:.0f}"]
        )
    common.print_table(rows)
    if not flags.quick:
        main_job(recording, flags.seed, flags.out)


if __name__ == "__main__":
    main()
