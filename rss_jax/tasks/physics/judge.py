"""C MuJoCo, in float64, as an independent judge of a batch of worlds."""

import functools
import logging

import jax
import mujoco
import numpy as np
from mujoco.batch import Batch

from rss_jax.tasks.physics.types import Drive, Sim

MAX_CONTACT_FORCE = 10.0  # N, on a watched part


def watch_contacts(spec: mujoco.MjSpec, geoms: list[str]) -> None:
    """Makes the judge fail any world in which one of these geoms is struck."""
    force_only, strongest, one = 1 << int(mujoco.mjtConDataField.mjCONDATA_FORCE), 2, 1
    for geom in geoms:
        spec.add_sensor(
            type=mujoco.mjtSensor.mjSENS_CONTACT, objtype=mujoco.mjtObj.mjOBJ_GEOM, objname=geom,
            intprm=[force_only, strongest, one],
        )  # fmt: skip
    # The midphase bounds a body's geoms about its centre of mass, which a task may move.
    spec.option.disableflags |= mujoco.mjtDisableBit.mjDSBL_MIDPHASE


class Judge:
    """Steps batches with `mujoco.batch`. It keeps no state between calls, so it can run inside compiled code."""

    def __init__(self, model: mujoco.MjModel, threads: int = 0) -> None:
        if not mujoco.get_mju_user_warning():  # each becomes a failure, and C would also write a log file for it
            mujoco.set_mju_user_warning(logging.getLogger(__name__).debug)
        self._batch = functools.lru_cache(maxsize=1)(lambda worlds, _: Batch(model, worlds, threads))
        watching = model.sensor_type == mujoco.mjtSensor.mjSENS_CONTACT
        self._forces = model.sensor_adr[watching, None] + np.arange(3)

    def step(self, sim: Sim, drive: Drive) -> Sim:
        """As `Engine.step`, with a leading axis of worlds."""
        return jax.pure_callback(self._step_on_host, sim, sim, drive)

    def _step_on_host(self, sim: Sim, drive: Drive) -> Sim:
        sim, drive = jax.tree.map(np.array, (sim, drive))
        batch = self._batch(len(sim.qpos), tuple(drive.model))
        for name, values in drive.model.items():
            batch.expand(name)[:] = values
        state = [batch.bind(name) for name in ("qpos", "qvel", "qacc_warmstart")]
        for field, values in zip([*state, batch.bind("xfrc_applied")], [*sim[:3], drive.wrench], strict=True):
            field[:] = values
        sensors, warnings = batch.bind("sensordata"), np.array(batch.warning)
        fault = np.array(sim.fault)
        for ctrl in drive.ctrl.swapaxes(0, 1):
            batch.bind("ctrl")[:] = ctrl
            batch.step()
            fault |= (np.linalg.norm(sensors[:, self._forces], axis=-1) > MAX_CONTACT_FORCE).any(1)
        # After a bad state C resets to the default pose, which looks safe. Full contact buffers also only warn.
        fault |= (batch.warning != warnings).reshape(len(fault), -1).any(1)
        return Sim(*(field.astype(np.float32) for field in state), fault)  # type: ignore[arg-type, call-arg]
