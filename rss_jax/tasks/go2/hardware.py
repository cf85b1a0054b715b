"""How one Go2 differs from the next, and from its model."""

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp
import mujoco
import numpy as np
from jax import Array

from rss_jax.settings import NonNegative
from rss_jax.tasks.go2.model import BASE, FEET, SUBSTEPS, TIMESTEP
from rss_jax.tasks.sampling import Draws, Range, check_range

_ENCODER_BIAS = 0.015  # rad
_CENTRE_SHIFT = np.array([0.025, 0.025, 0.03])  # m
ESTIMATOR_ERROR = np.array([0.05, 0.05, 0.05, 0.01])  # the largest bias: velocity in m/s, then height in m


class Hardware(NamedTuple):
    """Drawn again at each reset."""

    friction: Array
    payload: Array  # kg, added to the base
    centre_shift: Array  # [3], of the base's centre of mass
    kp: Array  # a factor
    kd: Array  # a factor
    strength: Array  # [12], a factor on each motor's torque and its limit
    delay: Array  # int32: substeps before a new set point acts
    encoder_bias: Array  # [12]
    estimator_bias: Array  # [4]

    def model_fields(self, model: mujoco.MjModel) -> dict[str, Array]:
        feet = np.array([model.geom(name).id for name in FEET])
        kp, kd = self.kp * self.strength, self.kd * self.strength
        return {
            "geom_friction": jnp.asarray(model.geom_friction).at[feet, 0].set(self.friction),
            "body_mass": jnp.asarray(model.body_mass).at[BASE].add(self.payload),
            "body_ipos": jnp.asarray(model.body_ipos).at[BASE].add(self.centre_shift),
            "actuator_gainprm": model.actuator_gainprm * kp[:, None],
            "actuator_biasprm": jnp.asarray(model.actuator_biasprm).at[:, 1].mul(kp).at[:, 2].mul(kd),
            "actuator_forcerange": model.actuator_forcerange * self.strength[:, None],
        }


@dataclasses.dataclass(frozen=True, kw_only=True)
class Randomisation:
    """A pair is the range of a uniform draw. A number fixes the value."""

    friction: Range = (0.3, 1.2)
    payload: Range = (0.0, 2.0)  # kg
    gains: Range = (0.85, 1.15)  # factors on kp and on kd
    motor_strength: Range = (0.9, 1.1)
    delay: Range = (0.0, 0.02)  # s, in whole substeps
    model_error: NonNegative = 1.0  # a factor on the encoder bias and the shift of the centre of mass
    estimator_error: NonNegative = 1.0  # a factor on the error of the estimated velocity and height

    def __post_init__(self) -> None:
        check_range("friction", self.friction, 0.01, 10)
        check_range("payload", self.payload, -5, 20)
        check_range("gains", self.gains, 0.1, 10)
        check_range("motor_strength", self.motor_strength, 0.1, 10)
        check_range("delay", self.delay, 0, SUBSTEPS * TIMESTEP)

    def draw_hardware(self, draws: Draws) -> Hardware:
        shortest, longest = np.rint(np.broadcast_to(self.delay, 2) / TIMESTEP)
        return Hardware(
            friction=draws.within(self.friction),
            payload=draws.within(self.payload),
            centre_shift=draws.around_zero(self.model_error * _CENTRE_SHIFT),
            kp=draws.within(self.gains),
            kd=draws.within(self.gains),
            strength=draws.within(self.motor_strength, 12),
            delay=jnp.minimum(draws.between(shortest, longest + 1), longest).astype(jnp.int32),
            encoder_bias=draws.around_zero(self.model_error * _ENCODER_BIAS, 12),
            estimator_bias=draws.around_zero(self.estimator_error * ESTIMATOR_ERROR),
        )


def nominal_hardware(model: mujoco.MjModel) -> Hardware:
    one, friction = jnp.float32(1), jnp.float32(model.geom(FEET[0]).friction[0])
    return Hardware(friction, 0 * one, jnp.zeros(3), one, one, jnp.ones(12), jnp.int32(0), jnp.zeros(12), jnp.zeros(4))
