"""Mid-stride states of our walker, in which a fallback has to take over."""

import functools
import pathlib
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rss_jax import storage
from rss_jax.kernels.geometry import heading, turned, turned_quaternion
from rss_jax.tasks.env import make_tensor
from rss_jax.tasks.registry import make

BANK = pathlib.Path(__file__).with_name("handover.npz")
_STEPS = 50, 250  # a walker is at speed after the first, and by the second most have had a new command
_ROUNDING = 0.02  # of g: more than storing a pose can change it by


class Pose(NamedTuple):
    qpos: Array  # [19]
    qvel: Array  # [18]
    action: Array  # [12], the set points in force

    def moved(self, position: Array, yaw: Array) -> Pose:
        """The same motion at this place on the floor, and with this heading."""
        turn, upright = yaw - heading(self.qpos[3:7]), self.qpos[3:7] / jnp.linalg.norm(self.qpos[3:7])
        qpos = self.qpos.at[:2].set(position).at[3:7].set(turned_quaternion(upright, turn))
        return Pose(qpos, self.qvel.at[:3].set(turned(self.qvel[:3], turn)), self.action)


def record(walker: Callable[[Array], Array], rows: int, seed: int) -> Pose:
    """One moment from each of many walks at full difficulty, pushes included. Only a failed state is left out."""
    env, rng = make_tensor("go2_walker_flat", 2 * rows, seed=seed), np.random.default_rng(seed)
    observation, moments = env.reset(), rng.integers(*_STEPS, env.num_envs)
    taken = env.state
    for step in range(1, _STEPS[1]):
        observation, *_ = env.step_tensor(walker(observation))
        taken = jax.tree.map(lambda new, old, now=moments == step: np.where(now, new.T, old.T).T, env.state, taken)
    assert taken is not None
    fallback = make("go2_stabilize", start="rest")
    g = jax.jit(jax.vmap(lambda state: fallback.margins(state)[0]))(taken)
    kept, world = np.flatnonzero((taken.steps >= _STEPS[0]) & (g > _ROUNDING))[:rows], taken.world
    poses = Pose(world.sim.qpos[kept], world.sim.qvel[kept], world.action[kept])
    return jax.jit(jax.vmap(lambda pose: pose.moved(jnp.zeros(2), jnp.zeros(()))))(poses)


def write_bank(path: pathlib.Path, poses: Pose, seed: int) -> None:
    """Half precision moves a foot by under a millimetre."""
    storage.write_arrays(path, "state bank", {"seed": seed}, Pose._make(np.asarray(x, np.float16) for x in poses))


@functools.cache
def read_bank(path: pathlib.Path = BANK) -> Pose:
    """Poses with a leading axis of rows, at the origin and heading along x."""
    _, arrays = storage.read_arrays(path, "state bank")
    return Pose._make(arrays[name].astype(np.float32) for name in Pose._fields)
