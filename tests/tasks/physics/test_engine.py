"""Our step against C MuJoCo.

Errors are compared by percentile. A few worlds lie within rounding of a contact or a saturation switching on, and
there C differs from itself too.
"""

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest

import rss_jax
from rss_jax.errors import InputError
from rss_jax.kernels import lane_map
from rss_jax.tasks.go2.model import build_model
from rss_jax.tasks.physics.engine import Engine
from rss_jax.tasks.physics.judge import Judge, watch_contacts
from rss_jax.tasks.physics.types import Drive, Sim

LINKAGE = """
<mujoco><option timestep="0.005" integrator="{integrator}" cone="{cone}" {extra}/>
  <worldbody><geom type="plane" size="0 0 1"/>
    <body name="a" pos="0 0 .3"><joint name="a" axis="0 1 0" damping=".1" frictionloss=".2" range="-60 60"/>
      <geom type="capsule" fromto="0 0 0 .3 0 0" size=".02" contype="0" conaffinity="0"/>
      <body name="b" pos=".3 0 0"><joint type="ball" damping=".02" armature=".01"/>
        <geom pos="0 0 -.22" size=".05"/></body>
    </body>
    <body name="c" pos=".3 .2 .3"><freejoint/><geom size=".05" contype="0" conaffinity="0"/></body>
  </worldbody>
  {equality}
  <actuator><position joint="a" kp="20" kv="1" forcerange="-6 6"/></actuator>
</mujoco>"""
CONNECT = '<equality><connect body1="c" body2="b" anchor="0 -.1 0"/></equality>'


def linkage(integrator="implicitfast", cone="pyramidal", extra="", equality=""):
    return mujoco.MjModel.from_xml_string(LINKAGE.format(**locals()))


def step_in_c(model, sim, drive):
    """A plain loop, which shares no code with the judge."""
    velocities = []
    for world, (ctrl, wrench, fields) in (
        jax.tree.map(lambda x, i=i: np.asarray(x[i]), (sim, drive)) for i in range(len(sim.qpos))
    ):
        own = model.__copy__()
        for name, value in fields.items():
            getattr(own, name)[:] = value
        data = mujoco.MjData(own)
        data.qpos, data.qvel, data.qacc_warmstart, data.xfrc_applied = *world[:3], wrench
        for data.ctrl in ctrl:
            mujoco.mj_step(own, data)
        velocities.append(data.qvel.copy())
    return np.array(velocities)


@pytest.fixture(scope="module")
def moving(go2):
    """Randomised, pushed and pulled robots after some random actions, each with the drive for its next step."""
    env, rng = go2.resized(1024), np.random.default_rng(0)
    env.reset()
    for _ in range(18):
        env.step_tensor(rng.uniform(-1, 1, (1024, 12)))
    inputs = rng.uniform(-1, 1, (1024, 12)), rng.uniform(-30, 30, (1024, 3)), env.state.key
    world, drive = jax.jit(jax.vmap(env.task.system.actuate))(env.state.world, *inputs)
    return world.sim, drive


@pytest.mark.parametrize("mapper", [lane_map, jax.vmap])
def test_the_go2_matches_c(go2, moving, mapper):
    sim, drive = moving
    step, expected = jax.jit(mapper(go2.task.system.engine.step)), step_in_c(go2.task.mj_model, sim, drive)
    assert np.abs(expected).max(1).mean() > 3  # the joints really move
    for distance in (0.0, 1000.0):
        errors = np.abs(step(sim._replace(qpos=sim.qpos.at[:, :2].add(distance)), drive).qvel - expected).max(1)
        assert np.percentile(errors, 99) < 1e-4


def test_the_judge_is_c_at_any_thread_count(go2, moving):
    model = go2.task.mj_model
    one, two = (Judge(model, threads).step(*moving) for threads in (1, 2))
    np.testing.assert_array_equal(one.qvel, two.qvel)
    np.testing.assert_allclose(one.qvel, step_in_c(model, *moving), atol=1e-5)


@pytest.mark.parametrize(
    "options", [{"equality": CONNECT}, {"integrator": "Euler"}, {"integrator": "RK4"}, {"cone": "elliptic"}], ids=str
)
def test_other_models_match_c(options):
    model, rng = linkage(**options), np.random.default_rng(0)
    data, states = mujoco.MjData(model), []
    for _ in range(200):
        data.ctrl = rng.uniform(-1, 1)
        mujoco.mj_step(model, data, 4)
        states.append(np.r_[data.qpos, data.qvel])
    sim = jax.jit(jax.vmap(Sim.at))(*np.split(np.array(states), [model.nq], 1))
    drive = Drive(jnp.float32(rng.uniform(-0.2, 0.2, (200, 4, 1))), jnp.zeros((200, model.nbody, 6)), {})
    errors = np.abs(lane_map(Engine(model).step)(sim, drive).qvel - step_in_c(model, sim, drive)).max(1)
    assert np.median(errors) < 1e-4


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"integrator": "implicit"}, "mjINT_IMPLICIT"),
        ({"extra": 'noslip_iterations="3"'}, "no-slip"),
        ({"equality": '<equality><weld body1="c" body2="b"/></equality>'}, "weld"),
    ],
)
def test_what_would_be_wrong_is_refused(options, named):
    with pytest.raises(InputError, match=named):
        Engine(linkage(**options))


def test_physics_asks_for_full_precision_on_a_gpu(go2, moving):
    traced = jax.jit(jax.vmap(go2.task.system.engine.step)).trace(*moving)
    products = [
        line for line in traced.lower(lowering_platforms=("cuda",)).as_text().splitlines() if "dot_general" in line
    ]
    assert len(products) > 20
    assert all("HIGHEST" in line for line in products)


def lying_down(model, worlds):
    sim = jax.jit(jax.vmap(Sim.at))(
        np.tile([0, 0, 0.12, 0, 1, 0, 0, *model.key_qpos[0, 7:]], (worlds, 1)), np.zeros((worlds, 18))
    )
    return sim, Drive(jnp.tile(model.key_ctrl[0], (worlds, 200, 1)), jnp.zeros((worlds, model.nbody, 6)), {})


def test_the_judge_bears_a_fallen_robot_and_fails_it():
    model = build_model(full_collision=True)
    after = Judge(model).step(*lying_down(model, 1))
    assert after.fault[0]
    assert after.qpos[0, 2] == pytest.approx(0.057, abs=0.005)  # half the height of the trunk
    assert not Judge(build_model(full_collision=False)).step(*lying_down(model, 1)).fault[0]


def test_the_judge_fails_a_bad_state_that_c_would_quietly_reset(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = build_model(full_collision=False)
    sim, drive = lying_down(model, 2)
    after = Judge(model).step(sim._replace(qvel=sim.qvel.at[0, 0].set(jnp.nan)), drive)
    assert after.fault.tolist() == [True, False]
    assert not list(tmp_path.iterdir())  # C's warnings leave no log behind


def test_the_judge_fails_a_world_whose_contacts_overflow():
    balls = "".join(f'<geom name="g{i}" size=".05" pos="{i} 0 0"/>' for i in range(40))
    xml = '<mujoco><size memory="{}"/><worldbody><geom type="plane" size="0 0 1"/><body pos="0 0 .049"><freejoint/>{}'
    for memory, overflows in ("1M", False), ("30K", True):
        spec = mujoco.MjSpec.from_string(xml.format(memory, balls) + "</body></worldbody></mujoco>")
        watch_contacts(spec, [])
        model = spec.compile()
        sim = jax.jit(jax.vmap(Sim.at))(model.qpos0[None], np.zeros((1, 6)))
        assert Judge(model).step(sim, Drive(jnp.zeros((1, 1, 0)), jnp.zeros((1, 2, 6)), {})).fault[0] == overflows


def test_a_placed_robot_settles_as_in_c():
    task = rss_jax.make("go2_stabilize")
    model, step = task.mj_model, jax.jit(task.step)
    data, state = mujoco.MjData(model), task.place(model.key_qpos[0], np.zeros(18))
    mujoco.mj_resetDataKeyframe(model, data, 0)
    for _ in range(25):
        state = step(state, np.zeros(12))
    mujoco.mj_step(model, data, 100)
    np.testing.assert_allclose(state.world.sim.qpos, data.qpos, atol=1e-4)
    assert data.qpos[2] == pytest.approx(0.251, abs=0.002)
