"""One world's physics: MJX's position, velocity and actuation stages, our solver, and the integrator.

Every use of MJX's private names is in this module.
"""

import contextlib
import copy
import io
import warnings
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from jax import Array

from rss_jax.errors import InputError
from rss_jax.kernels import solver
from rss_jax.tasks.physics.types import Drive, Kinematics, Sim

with contextlib.redirect_stdout(io.StringIO()):  # MJX prints a line for each optional package that it lacks
    from mujoco import mjx
    from mujoco.mjx._src import derivative, forward, support

# MJX sets this off in new versions of NumPy, with small indices that either integer type holds.
warnings.filterwarnings("ignore", "np.append converted", FutureWarning, "mujoco.mjx")

_INTEGRATORS = mujoco.mjtIntegrator


def _refuse_unsupported(model: mujoco.MjModel) -> None:
    """Names what MJX would ignore, or get wrong, without a word."""
    known = _INTEGRATORS.mjINT_EULER, _INTEGRATORS.mjINT_RK4, _INTEGRATORS.mjINT_IMPLICITFAST
    features = {
        f"the integrator {_INTEGRATORS(model.opt.integrator).name}": model.opt.integrator not in map(int, known),
        "the no-slip solver": model.opt.noslip_iterations > 0,
        "actuators with an internal state": model.na > 0,
        "weld constraints": (model.eq_type == mujoco.mjtEq.mjEQ_WELD).any(),
        "connect constraints between sites": (
            (model.eq_type == mujoco.mjtEq.mjEQ_CONNECT) & (model.eq_objtype == mujoco.mjtObj.mjOBJ_SITE)
        ).any(),
    }
    if used := [name for name, present in features.items() if present]:
        raise InputError(f"The model uses {' and '.join(used)}, which the engine does not support.")


def _origin_coordinates(model: mujoco.MjModel) -> np.ndarray:
    """Where qpos holds each free body's x and y, [bodies, 2]; empty if physics depends on where the scene is."""
    free = model.jnt_type == mujoco.mjtJoint.mjJNT_FREE
    anchored = ~np.isin(model.body_rootid[model.geom_bodyid], model.jnt_bodyid[free])
    floor = (model.geom_type == mujoco.mjtGeom.mjGEOM_PLANE) & (model.geom_bodyid == 0) & (model.geom_quat[:, 0] == 1)
    tied = 0 in (*model.eq_obj1id, *model.eq_obj2id) or 0 in model.site_bodyid or model.jnt_stiffness[free].any()
    all_free = np.isin(model.body_rootid[1:], model.jnt_bodyid[free]).all()
    movable = all_free and not tied and not (anchored & ~floor).any()
    return model.jnt_qposadr[free & movable, None] + np.arange(2)


class Engine:
    """Pure functions of one world's state, for a fixed model."""

    def __init__(self, model: mujoco.MjModel) -> None:
        _refuse_unsupported(model)
        dense = copy.copy(model)
        dense.opt.jacobian = mujoco.mjtJacobian.mjJAC_DENSE  # the lane compiler finds the zeros
        with jax.ensure_compile_time_eval():
            try:
                self._model, self._blank = mjx.put_model(dense, impl="jax"), mjx.make_data(dense, impl="jax")
            except NotImplementedError as error:
                raise InputError(f"MJX cannot load the model: {error}") from None
        self._origin = _origin_coordinates(model)
        self._own_solver = (
            model.opt.cone == mujoco.mjtCone.mjCONE_PYRAMIDAL and model.opt.integrator != _INTEGRATORS.mjINT_RK4
        )
        self.kinematics = jax.jit(self._kinematics)  # traced once, however many margins and terms use it

    def step(self, sim: Sim, drive: Drive) -> Sim:
        """Advances by one substep for each row of drive.ctrl."""
        model = self._model.replace(**drive.model)

        def substep(sim: Sim, ctrl: Array) -> tuple[Sim, None]:
            # Far from the origin float32 has too few digits for a contact, so each substep is taken about the robot.
            centre = sim.qpos[self._origin[:1]]
            qpos = sim.qpos.at[self._origin[1:]].add(-centre).at[self._origin[:1]].set(0.0)
            data = self._blank.replace(
                qpos=qpos, qvel=sim.qvel, qacc_warmstart=sim.qacc, ctrl=ctrl, xfrc_applied=drive.wrench
            )
            data = _substep(model, data) if self._own_solver else mjx.step(model, data)
            return Sim(data.qpos.at[self._origin].add(centre), data.qvel, data.qacc_warmstart, sim.fault), None

        with jax.default_matmul_precision("highest"):  # a GPU's default keeps only ten bits
            return jax.lax.scan(substep, sim, drive.ctrl)[0]

    def _kinematics(self, sim: Sim) -> Kinematics:
        m = self._model
        with jax.default_matmul_precision("highest"):
            d = mjx.kinematics(m, self._blank.replace(qpos=sim.qpos, qvel=sim.qvel))
            d = mjx.subtree_vel(m, mjx.com_vel(m, mjx.com_pos(m, d)))
        twist, arm = d.cvel[m.geom_bodyid], d.geom_xpos - d.subtree_com[m.body_rootid[m.geom_bodyid]]
        velocity = twist[:, 3:] + jnp.cross(twist[:, :3], arm)
        return Kinematics(d.xmat, d.geom_xpos, d.geom_xmat, velocity, d._impl.subtree_angmom)


def _substep(m: Any, d: Any) -> Any:
    d = mjx.fwd_actuation(m, mjx.fwd_velocity(m, mjx.fwd_position(m, d)))
    mass = d._impl.M
    force = d.qfrc_passive - d.qfrc_bias + d.qfrc_actuator + support.xfrc_accumulate(m, d)
    qacc = solver.solve(mass, force, _constraints(m, d), d.qacc_warmstart)
    # The zero makes XLA factor this after the solver's matrices: two of jaxlib's batched factorisations at once
    # can deadlock two cores. It costs a lane nothing.
    damped_mass = mass + m.opt.timestep * _implicit_damping(m, d) + 0 * qacc[0]
    # mass @ qacc is the total force. Summing the rows' forces would multiply qacc's rounding by their stiffness.
    damped = solver.solve_positive_definite(damped_mass, mass @ qacc)
    return forward._advance(m, d.replace(qacc=qacc), d.act_dot, damped)


def _constraints(m: Any, d: Any) -> solver.Constraints:
    efc = d._impl
    row = np.arange(efc.nefc)
    equality, dry_friction = row < efc.ne, (row >= efc.ne) & (row < efc.ne + efc.nf)
    low = jnp.where(equality, -jnp.inf, -efc.efc_frictionloss)
    high = jnp.where(dry_friction, efc.efc_frictionloss, jnp.inf)
    return solver.Constraints(efc.efc_J, efc.efc_D, efc.efc_aref - _connect_bias(m, d), low, high)


def _connect_bias(m: Any, d: Any) -> Array:
    """The rate of the Jacobian times the velocity, on connect rows. C MuJoCo takes it from aref, and MJX does not."""
    bias = jnp.zeros_like(d._impl.efc_aref)
    connects = np.flatnonzero(m.eq_type == mujoco.mjtEq.mjEQ_CONNECT) if d._impl.ne else ()
    for n, i in enumerate(connects):  # their rows come first
        for sign, body, anchor in (1, m.eq_obj1id[i], m.eq_data[i, :3]), (-1, m.eq_obj2id[i], m.eq_data[i, 3:6]):
            rate, _ = support.jac_dot(m, d, d.xpos[body] + d.xmat[body] @ anchor, body)
            bias = bias.at[3 * n : 3 * n + 3].add(sign * d.qvel @ rate)
    return bias


def _implicit_damping(m: Any, d: Any) -> Array:
    """Minus the derivative of the smooth forces by velocity, as far as the integrator treats it implicitly."""
    if m.opt.integrator == mjx.IntegratorType.EULER:
        return jnp.diag(m.dof_damping * (not m.opt.disableflags & (mjx.DisableBit.EULERDAMP | mjx.DisableBit.DAMPER)))
    # As in C MuJoCo, and unlike MJX, a saturated actuator has no damping.
    low, high = m.actuator_forcerange.T
    live = (~m.actuator_forcelimited | ((d.actuator_force > low) & (d.actuator_force < high)))[:, None]
    m = m.replace(actuator_biasprm=m.actuator_biasprm * live, actuator_gainprm=m.actuator_gainprm * live)
    rate = derivative.deriv_smooth_vel(m, d)
    return jnp.zeros((m.nv, m.nv)) if rate is None else -rate
