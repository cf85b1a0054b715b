import json
import pathlib

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest
import scipy.stats

import rss_jax
from rss_jax.kernels import lane_map
from rss_jax.tasks.go2 import handover
from rss_jax.tasks.go2.model import DEFAULT_ANGLES, FEET, OTHER_PARTS

STATES = json.loads((pathlib.Path(__file__).parents[2] / "data/go2_stabilize_margins.json").read_text())["states"]
QPOS, QVEL, G, L = (np.array([state[name] for state in STATES]) for name in ("qpos", "qvel", "g", "l"))
KEYS = jax.random.split(jax.random.key(0), 2000)


@pytest.fixture(scope="module")
def in_c(go2):
    """What C MuJoCo finds at each of the reference's states."""
    model, found = go2.task.system.judge_model, []
    data = mujoco.MjData(model)
    for data.qpos, data.qvel in zip(QPOS, QVEL, strict=True):
        mujoco.mj_forward(model, data)
        mujoco.mj_subtreeVel(model, data)
        twists = np.zeros((5, 6))
        for twist, name in zip(twists, FEET, strict=False):
            mujoco.mj_objectVelocity(model, data, mujoco.mjtObj.mjOBJ_GEOM, model.geom(name).id, twist, 0)
        mujoco.mj_objectVelocity(model, data, mujoco.mjtObj.mjOBJ_XBODY, 1, twists[4], 1)
        distances = [
            mujoco.mj_geomDistance(model, data, 0, model.geom(name).id, 9, None) for name in OTHER_PARTS + FEET
        ]
        found.append({
            "clearance": distances[:19], "foot_height": distances[19:], "foot_velocity": twists[:4, 3:],
            "angular_velocity": twists[4, :3], "velocity": twists[4, 3:], "gravity": -data.xmat[1, 6:],
            "angular_momentum": data.subtree_angmom[1].copy(),
        })  # fmt: skip
    return {name: np.array([entry[name] for entry in found]) for name in found[0]}


def test_the_view_matches_c(go2, in_c):
    view = lane_map(lambda *x: go2.task.system.view(go2.task.place(*x).world))(QPOS, QVEL)
    for name, expected in in_c.items():
        np.testing.assert_allclose(getattr(view, name), expected, atol=1e-5, err_msg=name)


def test_margins_have_the_reference_s_signs_but_for_contact_and_tilt(go2, in_c):
    g, l = lane_map(lambda *x: go2.task.margins(go2.task.place(*x)))(QPOS, QVEL)
    added = (in_c["clearance"].min(1) < 0) | (-in_c["gravity"][:, 2] < np.cos(np.deg2rad(70)))
    np.testing.assert_array_equal(g < 0, (G < 0) | added)
    np.testing.assert_array_equal(l < 0, L < 0)
    assert 10 < (g < 0).sum() < 90
    assert 5 < (l < 0).sum() < 95


def test_the_model_has_the_published_mass_and_no_meshes(go2):
    model = go2.task.mj_model
    assert model.body_mass.sum() == pytest.approx(15.206408)
    assert (model.nmesh, model.ngeom, model.geom_contype.sum()) == (0, 24, 4)


def test_spawns_are_shaken_randomised_and_above_the_floor(go2):
    state = lane_map(rss_jax.make("go2_stabilize", start="pushed").reset)(jax.random.key_data(KEYS))
    sim, hardware, view = state.world.sim, state.world.hardware, jax.vmap(go2.task.system.view)(state.world)
    spans = [
        (view.velocity, [0.5, 0.5, 0.4]), (sim.qvel[:, 3:6], [0.52, 0.52, 0.78]),
        (sim.qpos[:, 7:] - DEFAULT_ANGLES, 0.1),
        (hardware.friction - 0.75, 0.45), (hardware.payload - 1, 1), (hardware.kp - 1, 0.15), (hardware.kd - 1, 0.15),
        (hardware.strength - 1, 0.1), (hardware.encoder_bias, 0.015), (hardware.centre_shift, [0.025, 0.025, 0.03]),
        (hardware.estimator_bias, [0.05, 0.05, 0.05, 0.01]),
    ]  # fmt: skip
    for values, radius in spans:
        np.testing.assert_allclose([values.max(0) / np.array(radius), -values.min(0) / np.array(radius)], 1, rtol=0.02)
    np.testing.assert_allclose(np.bincount(hardware.delay), [400] * 5, rtol=0.15)
    assert view.foot_height.min() > -1e-6
    assert not state.failed.any()
    assert state.reached.mean() < 0.01


def test_half_of_the_spawns_are_in_mid_stride_and_none_has_failed(go2):
    state, _ = go2.batch.reset(jax.random.split(KEYS[0], 40_000))
    striding = state.world.action.any(1)
    assert striding.mean() == pytest.approx(0.5, abs=0.01)
    assert not state.failed.any()
    velocity, banked = lane_map(go2.task.system.view)(state.world).velocity[striding], handover.read_bank().qvel
    np.testing.assert_allclose(velocity[:, :2].mean(0), banked[:, :2].mean(0), atol=0.03)  # whatever the heading
    assert velocity[:, 0].max() > 1.8


def test_the_bank_is_what_the_shipped_walker_does():
    fresh, bank = handover.record(rss_jax.load("go2_walker_flat").policy, 256, seed=1), handover.read_bank()
    assert (len(fresh.qpos), len(bank.qpos)) == (256, 4096)
    for ours, theirs in (fresh.qvel[:, 0], bank.qvel[:, 0]), (fresh.qpos[:, 2], bank.qpos[:, 2]):
        assert scipy.stats.ks_2samp(ours, theirs).pvalue > 1e-3


def test_an_attacker_aims_along_the_robot_s_heading(go2):
    world = go2.batch.reset(KEYS[:64])[0].world
    forward = np.array(jax.vmap(go2.task.system.view)(world).rotation[:, :, 0]) * [1, 1, 0]
    aimed = jax.vmap(go2.task.system.aim, (0, None))(world, jnp.array([1.0, 0.0, 0.5]))
    np.testing.assert_allclose(aimed, forward / np.linalg.norm(forward, axis=1)[:, None] + [0, 0, 0.5], atol=1e-5)


def test_overrides_fix_the_spawn_and_the_hardware():
    task = rss_jax.make("go2_stabilize", start="rest", friction=1.0, delay=0.01)
    world = jax.jit(jax.vmap(task.reset))(KEYS[:50]).world
    assert not world.sim.qvel.any()
    np.testing.assert_allclose(world.sim.qpos[:, 7:], np.tile(DEFAULT_ANGLES, (50, 1)), atol=1e-7)
    assert (world.hardware.friction == 1).all()
    assert (world.hardware.delay == 2).all()


@pytest.mark.parametrize("delay", [0, 1, 4])
def test_a_new_set_point_waits_for_the_delay(go2, delay):
    world = go2.task.place(go2.task.mj_model.key_qpos[0], np.zeros(18)).world
    world = world._replace(hardware=world.hardware._replace(delay=jnp.int32(delay)))
    _, drive = go2.task.system.actuate(world, jnp.ones(12), jnp.zeros(3), KEYS[0])
    np.testing.assert_allclose((drive.ctrl - DEFAULT_ANGLES).mean(1), [0] * delay + [0.75] * (4 - delay), atol=1e-6)


def test_pushes_come_every_one_to_three_seconds(go2):
    def pushed_at(world, key):
        def step(world, key):
            after, _ = go2.task.system.actuate(world, jnp.zeros(12), jnp.zeros(3), key)
            return after, (after.sim.qvel != world.sim.qvel).any()

        return jax.lax.scan(step, world, jax.random.split(key, 1000))[1]

    pushes = jax.jit(jax.vmap(pushed_at))(go2.batch.reset(KEYS[:100])[0].world, KEYS[:100])
    waits = np.concatenate([np.diff(np.flatnonzero(row), prepend=0) for row in pushes])
    assert 50 <= waits.min() < 54
    assert 146 < waits.max() <= 151


def test_a_disturbance_accelerates_the_robot_as_newton_says(go2):
    task = go2.task
    start = task.place(task.mj_model.key_qpos[0] + np.eye(19)[2], np.zeros(18))  # in mid-air
    after = lane_map(lambda d: task.step(start, jnp.zeros(12), d).world.sim)(jnp.array([[0.0, 2.0, 0.0]]))
    data = mujoco.MjData(task.mj_model)
    data.qpos, data.qvel = after.qpos[0], after.qvel[0]
    mujoco.mj_forward(task.mj_model, data)
    mujoco.mj_subtreeVel(task.mj_model, data)
    np.testing.assert_allclose(data.subtree_linvel[1], 0.02 * np.array([0, 50 / 15.206408, -9.81]), atol=1e-4)


def test_the_walker_s_commands_widen_with_its_level_and_locomote_s_stay_fixed():
    spawn = jax.jit(jax.vmap(rss_jax.make("go2_walker_flat").reset, (0, None)))
    for level, fastest in (0.0, 1.0), (1.0, 2.0):
        assert spawn(KEYS, level).world.command.velocity[:, 0].max() == pytest.approx(fastest, abs=0.02)
    task = rss_jax.make("go2_locomote")
    world = jax.jit(task.reset)(KEYS[0]).world

    def step(world, key):
        return task.system.actuate(world, jnp.zeros(12), jnp.zeros(3), key)[0], task.system.view(world).command

    assert (jax.lax.scan(step, world, KEYS[:1000])[1] == np.array([1, 0, 0])).all()
