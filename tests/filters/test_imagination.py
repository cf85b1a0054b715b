import jax
import jax.numpy as jnp
import numpy as np
import pytest
import toys

import rss_jax
from rss_jax import InputError, Model, RCBFFilter, RolloutShield, Status
from rss_jax.filters.shield import Scene
from rss_jax.learners.attacks import Attackers
from rss_jax.learners.player import attacker_info, new_player
from rss_jax.learners.settings import Settings


def forwards(x):
    return jnp.ones_like(x)


def backwards(x):
    return -jnp.ones_like(x)


def margins(shield, task, positions, engaged=False):
    states = jax.vmap(task.reset)(jax.random.split(jax.random.key(0), len(positions)))
    scene = Scene(states._replace(world=jnp.float32(positions)), None, None)
    return jax.jit(shield.monitor.margins)(scene, None, jnp.full(len(positions), engaged))[:, 0]


def test_the_imagined_game_has_the_committed_block_and_then_the_nominal_one():
    task = rss_jax.make("toy_avoid", drift=0.0)
    shield = RolloutShield(backwards, Model.of(task), forwards, horizon=7, delay=2, futures=2)
    np.testing.assert_allclose(margins(shield, task, [0.3, 0.7]), [0.3, -3.1], atol=1e-5)
    np.testing.assert_allclose(margins(shield, task, [0.7], engaged=True), [0.3], atol=1e-5)


def test_running_out_of_horizon_short_of_the_target_is_a_refusal():
    task = rss_jax.make("toy_reach")
    shield = RolloutShield(forwards, Model.of(task), jnp.zeros_like, horizon=5, delay=1, futures=1)
    np.testing.assert_allclose(margins(shield, task, [0.4, 0.0]), [0.15, -0.25], atol=1e-5)


def test_the_worst_attacker_decides_and_a_future_that_turns_nan_is_refused():
    task = rss_jax.make("toy_avoid", drift=0.0, broken_above=0.75)
    idle = new_player(attacker_info(task, Settings()), Settings(), jax.random.key(0)).policy
    model = Model.of(task, attackers=Attackers.of(idle), force=0.05)  # so the steady pulls beside it are the worst
    shield = RolloutShield(jnp.zeros_like, model, jnp.zeros_like, horizon=4, delay=1, futures=4)
    np.testing.assert_allclose(margins(shield, task, [0.1, -0.5, 0.68]), [0.7, 0.3, -6], atol=1e-5)


def test_a_verdict_arrives_only_after_its_delay():
    task = rss_jax.make("toy_avoid", drift=0.0)
    shield = RolloutShield(jnp.zeros_like, Model.of(task), jnp.zeros_like, horizon=7, delay=3, futures=1)
    state, x = jax.vmap(task.reset)(jax.random.split(jax.random.key(0), 1)), jnp.zeros((1, 1))

    def step(memory, position):
        decision, memory = shield.decide(memory, x, x, state._replace(world=position[None]))
        return memory, decision.status[0]

    statuses = jax.lax.scan(step, shield.start(x), jnp.repeat(jnp.array([0.0, 2.0, 0.0, 0.0]), 3))[1]
    assert statuses.tolist() == np.repeat([Status.HELD, Status.PASSED, Status.REFUSED, Status.PASSED], 3).tolist()
    with pytest.raises(InputError, match="needs the state"):
        shield.decide(shield.start(x), x, x)


@pytest.fixture(scope="module")
def standing(go2):
    env = go2.resized(8)
    env.reset()
    for _ in range(3):
        observation = env.step_tensor(jnp.zeros((8, 12)))[0]
    return env, observation, Model.of(env.task)


def test_a_shield_knows_neither_the_hidden_parameters_nor_the_noise_to_come(standing):
    env, _, model = standing
    world = env.state.world
    secret = world._replace(hardware=jax.tree.map(lambda x: x[::-1], world.hardware), until_push=0 * world.until_push)
    imagined = model.worlds(env.state, 2)
    toys.assert_trees_equal(model.worlds(env.state._replace(world=secret), 2), imagined)
    np.testing.assert_array_equal(imagined.state.world.sim.qpos, np.tile(world.sim.qpos, (2, 1)))
    assert len(np.unique([*imagined.state.world.hardware.friction, *world.hardware.friction])) == 24
    assert len(np.unique([*imagined.state.key, *env.state.key], axis=0)) == 24


def test_slopes_through_the_physics_predict_a_step_in_contact(standing):
    env, observation, model = standing
    monitor = RCBFFilter(jnp.zeros_like, model, lambda x: x[:, 8] - 5, -9, kappa=0).monitor  # the upward velocity
    scene, action = Scene(env.state, observation, None), jnp.full((8, 12), -0.01)
    step = np.float32(np.random.default_rng(0).uniform(0, 0.1, (8, 12)))
    at, slopes = jax.jit(monitor.linearised)(scene, action)
    change = jax.jit(monitor.margins)(scene, action + step) - at
    assert np.abs(change).max() > 0.01
    assert np.abs((slopes * step[:, None]).sum(2) - change).mean() < 0.2 * np.abs(change).mean()
