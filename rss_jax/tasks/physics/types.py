"""What passes between a task and a back end's physics."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike


class Sim(NamedTuple):
    """The physical state of one world, in MuJoCo's coordinates."""

    qpos: Array  # [nq]
    qvel: Array  # [nv]
    qacc: Array  # [nv], the solver's last answer, which starts the next solve
    fault: Array  # bool: the judge saw a forbidden contact or a bad state

    @staticmethod
    def at(qpos: ArrayLike, qvel: ArrayLike) -> Sim:
        position, velocity = jnp.asarray(qpos, jnp.float32), jnp.asarray(qvel, jnp.float32)
        return Sim(position, velocity, jnp.zeros_like(velocity), jnp.bool_(False))


class Drive(NamedTuple):
    """All that acts on one world during a control step."""

    ctrl: Array  # [substeps, nu]
    wrench: Array  # [nbody, 6]: force then torque at each body's centre of mass, in world axes
    model: dict[str, Array]  # whole fields of the model, by MuJoCo's names, that differ in this world


class Kinematics(NamedTuple):
    """Poses and velocities at a state, in world axes."""

    body_rotation: Array  # [nbody, 3, 3], whose columns are the body's axes
    geom_position: Array  # [ngeom, 3]
    geom_rotation: Array  # [ngeom, 3, 3]
    geom_velocity: Array  # [ngeom, 3], of the centre
    angular_momentum: Array  # [nbody, 3], of each subtree about its centre of mass
