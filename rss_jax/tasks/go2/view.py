"""The state of a Go2's world, what can be derived from it, and what is observed."""

from typing import NamedTuple

import jax.numpy as jnp
import mujoco
import numpy as np
from jax import Array

from rss_jax.kernels.geometry import box_reach, cylinder_reach, heading
from rss_jax.tasks.go2.commands import Command, is_moving
from rss_jax.tasks.go2.hardware import Hardware
from rss_jax.tasks.go2.model import BASE, DEFAULT_ANGLES, FEET, OTHER_PARTS
from rss_jax.tasks.physics.types import Kinematics, Sim
from rss_jax.tasks.system import Term

GAIT_PERIOD = 0.4  # s; at 0.6 the walker takes several times as long to learn


class World(NamedTuple):
    sim: Sim
    hardware: Hardware
    command: Command
    action: Array  # [12], the latest
    previous_action: Array  # [12]
    previous_foot_height: Array  # [4], a step ago; kept only where a reward needs it
    previous_foot_sink: Array  # [4], downward speed a step ago; likewise
    phase: Array  # of the gait's clock, in [0, 1)
    estimator_drift: Array  # [4]
    force: Array  # [3], the latest disturbance, in world axes
    until_push: Array  # int32, control steps
    since_push: Array  # int32, control steps; negative before the first push


class View(NamedTuple):
    """Lengths are in metres and angles in radians. Feet are in the order FL, FR, RL, RR."""

    world: World
    height: Array  # of the base's origin
    gravity: Array  # [3], a unit vector in body axes: (0, 0, -1) when level
    velocity: Array  # [3], of the base, in body axes
    angular_velocity: Array  # [3], in body axes
    rotation: Array  # [3, 3], from body axes to the world's
    joint_offset: Array  # [12], from the default angles
    joint_velocity: Array  # [12]
    foot_height: Array  # [4], of each sole; negative in contact
    foot_velocity: Array  # [4, 3], in world axes
    clearance: Array  # [19]: above the floor, of each part but the feet
    angular_momentum: Array  # [3], about the centre of mass
    command: Array  # [3]

    @property
    def uprightness(self) -> Array:
        return -self.gravity[2]

    @property
    def estimate(self) -> Array:
        """Velocity and height, as an estimator on the robot would give them."""
        error = self.world.hardware.estimator_bias + self.world.estimator_drift
        return jnp.append(self.velocity, self.height) + error

    @property
    def clock(self) -> Array:
        angle = 2 * jnp.pi * self.world.phase
        return is_moving(self.command) * jnp.array([jnp.sin(angle), jnp.cos(angle)])


def lowest_points(model: mujoco.MjModel, poses: Kinematics, names: list[str]) -> Array:
    def lowest(geom: mujoco.MjModel) -> Array:
        up, size = poses.geom_rotation[geom.id, 2], geom.size.astype(np.float32)
        if geom.type == mujoco.mjtGeom.mjGEOM_BOX:
            reach = box_reach(size, up)
        else:
            reach = cylinder_reach(size[0], size[1], up) if geom.type == mujoco.mjtGeom.mjGEOM_CYLINDER else size[0]
        return poses.geom_position[geom.id, 2] - reach

    return jnp.array([lowest(model.geom(name)) for name in names])


def derive_view(model: mujoco.MjModel, world: World, poses: Kinematics) -> View:
    qpos, qvel, rotation = world.sim.qpos, world.sim.qvel, poses.body_rotation[BASE]
    return View(
        world=world,
        height=qpos[2],
        gravity=-rotation[2],
        velocity=(qvel[:3, None] * rotation).sum(0),
        angular_velocity=qvel[3:6],
        rotation=rotation,
        joint_offset=qpos[7:] - DEFAULT_ANGLES,
        joint_velocity=qvel[6:],
        foot_height=lowest_points(model, poses, FEET),
        foot_velocity=poses.geom_velocity[np.array([model.geom(name).id for name in FEET])],
        clearance=lowest_points(model, poses, OTHER_PARTS),
        angular_momentum=poses.angular_momentum[BASE],
        command=world.command.at(heading(qpos[3:7])),
    )


def _hardware(view: View) -> Array:
    hardware = view.world.hardware
    return jnp.array([hardware.friction, hardware.payload, hardware.kp, hardware.delay])


BODY_TERMS = (
    Term("gyro", lambda view: view.angular_velocity, noise=0.2),
    Term("gravity", lambda view: view.gravity, noise=0.05),
    Term("estimated_velocity", lambda view: view.estimate[:3]),
    Term("estimated_height", lambda view: view.estimate[3]),
    Term("joint_offset", lambda view: view.joint_offset, noise=0.01),
    Term("joint_velocity", lambda view: view.joint_velocity, noise=1.5),
    Term("last_action", lambda view: view.world.action),
)
WALKING_TERMS = (Term("command", lambda view: view.command), Term("clock", lambda view: view.clock))
PRIVILEGED_TERMS = (
    Term("true_velocity", lambda view: view.velocity, "simulation"),
    Term("true_height", lambda view: view.height, "simulation"),
    Term("force", lambda view: (view.world.force[:, None] * view.rotation).sum(0), "simulation"),
    Term("foot_height", lambda view: view.foot_height, "simulation"),
    Term("clearance", lambda view: view.clearance.min(), "simulation"),
    Term("hardware", _hardware, "simulation"),
    Term("until_push", lambda view: jnp.minimum(view.world.until_push, 150), "simulation"),
)
