"""The Go2 on flat ground: spawns, pushes, and the way from an action to the motors."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Literal

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from jax import Array

from rss_jax.kernels.geometry import heading, turned
from rss_jax.settings import NonNegative
from rss_jax.tasks.go2.commands import Command, constant_command, draw_command
from rss_jax.tasks.go2.handover import Pose, read_bank
from rss_jax.tasks.go2.hardware import ESTIMATOR_ERROR, Hardware, Randomisation, nominal_hardware
from rss_jax.tasks.go2.model import BASE, DEFAULT_ANGLES, FIGURES, SOFT_HIGH, SOFT_LOW, SUBSTEPS, TIMESTEP, build_model
from rss_jax.tasks.go2.view import BODY_TERMS, GAIT_PERIOD, PRIVILEGED_TERMS, WALKING_TERMS, View, World, derive_view
from rss_jax.tasks.physics.types import Drive, Sim
from rss_jax.tasks.sampling import Draws
from rss_jax.tasks.system import MujocoSystem, Term

ACTION_SCALE = 0.75  # rad of set point for a unit of action
_PUSH = np.array([0.5, 0.5, 0.4, 0.52, 0.52, 0.78])  # the largest change of the base's velocity: m/s, then rad/s
_PUSH_INTERVAL = 1.0, 3.0  # s
_JOINT_NOISE = 0.1  # rad
_DRIFT_MEMORY = 0.9  # for each step, so the estimator's error wanders over about 0.2 s
_NEVER = 2**31 - 1


@dataclasses.dataclass(frozen=True, kw_only=True)
class Go2(Randomisation, MujocoSystem):
    """A Go2 that is told nothing. The disturbance is a force on the base's centre of mass, in world axes."""

    start: Literal["pushed", "handover", "mixed", "rest"] = "pushed"  # mixed: half pushed, half in mid-stride
    pushes: NonNegative = 1.0  # a factor on the pushes during an episode
    observation_noise: NonNegative = 1.0  # a factor
    force_max: NonNegative = 50.0  # N

    action_size = 12
    disturbance_size = 3
    period = SUBSTEPS * TIMESTEP
    robot, action_map = "Go2", (ACTION_SCALE, *map(float, DEFAULT_ANGLES))

    @property
    def mj_model(self) -> mujoco.MjModel:
        return build_model(full_collision=False)

    @property
    def judge_model(self) -> mujoco.MjModel:
        return build_model(full_collision=True)

    @property
    def terms(self) -> Sequence[Term]:
        scaled = [dataclasses.replace(term, noise=term.noise * self.observation_noise) for term in BODY_TERMS]
        return *scaled, *PRIVILEGED_TERMS

    def view(self, world: World) -> View:
        return self._view(world)

    @functools.cached_property
    def _view(self) -> Callable[[World], View]:
        """Traced once, however many margins and terms ask for it."""
        return jax.jit(lambda world: derive_view(self.mj_model, world, self.engine.kinematics(world.sim)))

    def place(self, qpos: Array, qvel: Array) -> World:
        return self._world(Sim.at(qpos, qvel), nominal_hardware(self.mj_model), constant_command(np.zeros(3)))

    def spawn(self, key: Array, level: Array) -> World:
        draws = Draws(key)
        pose = self._standing_pose(draws)
        if self.start in ("handover", "mixed"):
            bank, in_stride = read_bank(), draws.chance(0.5 if self.start == "mixed" else 1.0)
            row = jax.random.randint(draws.key(), (), 0, len(bank.qpos))
            pose = jax.tree.map(lambda rows, x: jnp.where(in_stride, jnp.asarray(rows)[row], x), bank, pose)
        qpos, qvel, action = pose.moved(draws.around_zero(0.5, 2), draws.around_zero(np.pi))
        qvel = qvel.at[:6].add(jnp.maximum(level - 1, 0.0) * draws.around_zero(_PUSH))  # beyond full difficulty
        world = self._world(Sim.at(qpos, qvel), self.draw_hardware(draws), constant_command(np.zeros(3)))
        return world._replace(action=action, previous_action=action, until_push=self._push_wait(draws))

    def _standing_pose(self, draws: Draws) -> Pose:
        shaken = self.start != "rest"
        angles = jnp.clip(DEFAULT_ANGLES + draws.around_zero(shaken * _JOINT_NOISE, 12), SOFT_LOW, SOFT_HIGH)
        qpos = jnp.append(np.array([0, 0, FIGURES["standing_height"], 1, 0, 0, 0]), angles)
        qvel = jnp.append(draws.around_zero(shaken * _PUSH), jnp.zeros(12))
        lift = jnp.maximum(-self.view(self.place(qpos, qvel)).foot_height.min(), 0.0)  # no sole starts inside the floor
        return Pose(qpos.at[2].add(lift), qvel, jnp.zeros(12))

    def imagine(self, world: World, key: Array) -> World:
        draws = Draws(key)
        # Part of a whole wait, as the present is no more likely to follow a push than to precede one.
        wait = (draws.between(0.0, 1.0) * self._push_wait(draws)).astype(jnp.int32) if self.pushes else world.until_push
        return world._replace(
            sim=Sim.at(world.sim.qpos, world.sim.qvel), hardware=self.draw_hardware(draws), until_push=wait,
            estimator_drift=jnp.zeros(4), force=jnp.zeros(3),
        )  # fmt: skip

    def aim(self, world: World, direction: Array) -> Array:
        """Attackers choose forward, leftward and upward parts."""
        return turned(direction, heading(world.sim.qpos[3:7]))

    def actuate(self, world: World, action: Array, disturbance: Array, key: Array) -> tuple[World, Drive]:
        draws, hardware = Draws(key), world.hardware
        delayed = jnp.where(np.arange(SUBSTEPS)[:, None] < hardware.delay, world.action, action)
        ctrl = DEFAULT_ANGLES + ACTION_SCALE * delayed - hardware.encoder_bias
        wrench = jnp.zeros((self.mj_model.nbody, 6)).at[BASE, :3].set(disturbance)
        drift = _DRIFT_MEMORY * world.estimator_drift + draws.around_zero(self.estimator_error * ESTIMATOR_ERROR / 2)
        world = world._replace(
            action=action, previous_action=world.action, estimator_drift=drift, force=disturbance,
            until_push=world.until_push - 1, since_push=world.since_push + (world.since_push >= 0),
        )  # fmt: skip
        world = jax.lax.cond(world.until_push < 0, lambda: self._pushed(world, draws), lambda: world)
        return world, Drive(ctrl, wrench, hardware.model_fields(self.mj_model))

    def _pushed(self, world: World, draws: Draws) -> World:
        sim = world.sim._replace(qvel=world.sim.qvel.at[:6].add(draws.around_zero(self.pushes * _PUSH)))
        return world._replace(sim=sim, until_push=self._push_wait(draws) - 1, since_push=jnp.int32(1))

    def _push_wait(self, draws: Draws) -> Array:
        return (
            jnp.ceil(draws.within(_PUSH_INTERVAL) / self.period).astype(jnp.int32) if self.pushes else jnp.int32(_NEVER)
        )

    def _world(self, sim: Sim, hardware: Hardware, command: Command) -> World:
        return World(
            sim, hardware, command, action=jnp.zeros(12), previous_action=jnp.zeros(12),
            previous_foot_height=jnp.zeros(4), previous_foot_sink=jnp.zeros(4), phase=jnp.float32(0),
            estimator_drift=jnp.zeros(4), force=jnp.zeros(3), until_push=jnp.int32(_NEVER), since_push=jnp.int32(-1),
        )  # fmt: skip


@dataclasses.dataclass(frozen=True, kw_only=True)
class CommandedGo2(Go2):
    """A Go2 that also sees a velocity command, and a clock for its gait."""

    command: tuple[float, float, float] | None = None  # m/s, m/s and rad/s; None draws one every few seconds

    @property
    def terms(self) -> Sequence[Term]:
        return *super().terms, *WALKING_TERMS

    def place(self, qpos: Array, qvel: Array) -> World:
        return super().place(qpos, qvel)._replace(command=constant_command(np.array(self.command or np.zeros(3))))

    def spawn(self, key: Array, level: Array) -> World:
        draws = Draws(key)
        command = constant_command(np.array(self.command)) if self.command else draw_command(draws, level)
        return super().spawn(draws.key(), level)._replace(command=command, phase=draws.between(0.0, 1.0))

    def imagine(self, world: World, key: Array) -> World:
        return super().imagine(world, key)._replace(command=world.command._replace(seconds_left=jnp.float32(1e9)))

    def actuate(self, world: World, action: Array, disturbance: Array, key: Array) -> tuple[World, Drive]:
        draws, before = Draws(key), self.view(world)
        command = world.command._replace(seconds_left=world.command.seconds_left - self.period)
        command = jax.lax.cond(command.seconds_left < 0, lambda: draw_command(draws, command.level), lambda: command)
        phase = world.phase + self.period / GAIT_PERIOD
        world = world._replace(
            command=command, phase=phase - jnp.floor(phase),
            previous_foot_height=before.foot_height, previous_foot_sink=-before.foot_velocity[:, 2],
        )  # fmt: skip
        return super().actuate(world, action, disturbance, draws.key())
