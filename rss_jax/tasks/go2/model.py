"""The Go2's MuJoCo model, built from its figures, with no meshes."""

import functools
import importlib.resources
import json

import mujoco
import numpy as np

from rss_jax.tasks.physics.judge import watch_contacts

FIGURES = json.loads(importlib.resources.files(__package__).joinpath("figures.json").read_text())
TIMESTEP, SUBSTEPS = 0.005, 4
BASE = 1  # the body's number
FEET = [geom["name"] for geom in FIGURES["geoms"] if geom["is_foot"]]  # FL, FR, RL, RR
OTHER_PARTS = [geom["name"] for geom in FIGURES["geoms"] if not geom["is_foot"]]
DEFAULT_ANGLES = np.array([joint["default_angle"] for joint in FIGURES["joints"]])

_RANGES = np.array([joint["range"] for joint in FIGURES["joints"]])
SOFT_LOW, SOFT_HIGH = _RANGES.mean(1) + np.array([[-0.5], [0.5]]) * FIGURES["soft_range"] * np.diff(_RANGES)[:, 0]


@functools.cache
def build_model(full_collision: bool) -> mujoco.MjModel:
    """The Go2 on a plane.

    For training only the feet collide: a touch of any other part is a failure, which needs a distance in g and no
    constraint. With full collision every part bears load, and the judge watches all but the feet.
    """
    spec = mujoco.MjSpec()
    spec.compiler.degree = False
    spec.option.timestep, spec.option.iterations, spec.option.ls_iterations = TIMESTEP, 10, 20
    spec.option.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
    spec.worldbody.add_geom(name="floor", type=mujoco.mjtGeom.mjGEOM_PLANE, size=[0, 0, 1], contype=0)
    for body in FIGURES["bodies"]:
        figures = {name: value for name, value in body.items() if name != "parent"}
        spec.body(body["parent"]).add_body(explicitinertial=True, **figures)
    spec.bodies[BASE].add_freejoint(name="root")
    for joint in FIGURES["joints"]:
        spec.body(joint["body"]).add_joint(**{name: joint[name] for name in ("name", "axis", "range", "armature")})
        servo = spec.add_actuator(name=joint["name"], target=joint["name"], trntype=mujoco.mjtTrn.mjTRN_JOINT)
        servo.set_to_position(kp=joint["kp"], kv=joint["kd"])
        servo.forcerange = [-joint["torque_limit"], joint["torque_limit"]]
    for geom in FIGURES["geoms"]:
        spec.body(geom["body"]).add_geom(
            type=getattr(mujoco.mjtGeom, "mjGEOM_" + geom["shape"].upper()),
            contype=int(geom["is_foot"] or full_collision), conaffinity=0,
            **{name: geom[name] for name in ("name", "size", "pos", "quat")},
            **FIGURES["contact"]["foot" if geom["is_foot"] else "other"],
        )  # fmt: skip
    if full_collision:
        watch_contacts(spec, OTHER_PARTS)
    standing = [0, 0, FIGURES["standing_height"], 1, 0, 0, 0, *DEFAULT_ANGLES]
    spec.add_key(name="standing", qpos=standing, ctrl=DEFAULT_ANGLES)
    return spec.compile()
