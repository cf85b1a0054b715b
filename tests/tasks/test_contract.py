import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import rss_jax
from rss_jax import InputError, margins


def play(task, actions, start):
    state, flags = task.reset(jax.random.key(0))._replace(world=jnp.float32(start), reached=jnp.bool_(False)), []
    for action in actions:
        state = task.step(state, jnp.array([action]))
        flags.append(tuple(map(bool, task.outcome(state))))
    return dict(zip(("failure", "success", "timeout", "done"), map(list, zip(*flags, strict=True)), strict=True))


@pytest.mark.parametrize(
    ("criterion", "done"), [("failure", [0, 0, 1, 1]), ("reach-avoid", [0, 1, 1, 1]), ("timeout", [0, 0, 0, 1])]
)
def test_end_criteria(criterion, done):
    task = rss_jax.make("toy_reach", speed=0.4, episode_steps=4, end_criterion=criterion)
    flags = play(task, [1, 1, 1, -1], start=-0.1)  # to 0.3, into the target at 0.7, through the wall, and back
    assert flags["done"] == done
    assert flags["failure"] == [0, 0, 1, 1]
    assert flags["success"] == [0, 1, 0, 0]
    assert flags["timeout"] == [0, 0, 0, criterion == "timeout"]


def test_actions_are_clipped_and_the_disturbance_is_continuous_on_the_ball():
    task = rss_jax.make("toy_reach", low=0.0, high=0.0)
    state = task.reset(jax.random.PRNGKey(0))
    assert task.step(state, [5.0]).world == pytest.approx(0.1)
    moved = [task.step(state, [0.0], [d]).world for d in (0.0, 0.5, 1.0, 7.0)]
    np.testing.assert_allclose(moved, [0, 0.01, 0.02, 0.02], atol=1e-7)
    assert task.step(state, [0.0], [1.0], force=0.3).world == pytest.approx(0.3)


def test_a_curriculum_change_shows_in_later_starts():
    batch = rss_jax.make_tensor("toy_reward", 1, episode_steps=1).batch
    state, _ = batch.reset(jax.random.split(jax.random.key(0), 500), level=0.0)
    for progress in (0.0, 0.2, 1.0):
        state, _ = batch.step(state, jnp.zeros((500, 1)), progress=progress)
        assert np.abs(state.world).max() == pytest.approx(0.5 * progress, abs=0.01)


def test_compose_clips_and_treats_what_is_not_finite_as_the_worst():
    both = rss_jax.compose(lambda x: x, lambda x: -x)
    assert [tuple(map(float, both(x))) for x in (0.5, 9.0, np.nan, np.inf)] == [
        (0.5, -0.5),
        (3, -3),
        (-3, -3),
        (-3, -3),
    ]
    assert margins.avoid_only(both)(0.5)[1] is None


def test_the_library_of_margins():
    assert margins.all_of(2.0, jnp.array([3.0, 1.0])) == 1
    assert margins.any_of(-2.0, jnp.array([-3.0, -1.0])) == -1
    assert margins.outside_ball(jnp.array([3.0, 4.0]), jnp.zeros(2), 1.0, scale=2.0) == 2
    tilts = jnp.cos(jnp.deg2rad(jnp.array([0.0, 69, 71, 120, 180])))
    assert (margins.tilt_within(tilts, 70) > 0).tolist() == [True, True, False, False, False]


def test_step_tensor_and_metrics_agree_with_a_plain_count():
    env, rng = rss_jax.make_tensor("toy_reach", 50, seed=3, speed=0.3, episode_steps=10), np.random.default_rng(0)
    env.reset()
    episodes = failures = 0
    for _ in range(45):
        observation, g, done, timeout, l = env.step_tensor(rng.uniform(-1, 1, (50, 1)))
        episodes, failures = episodes + int(done.sum()), failures + int((g < 0).sum())
        assert (observation.shape, l.shape, timeout.dtype) == ((50, 1), (50,), bool)
    metrics = env.metrics()
    assert 0 < failures < episodes == metrics["episodes"]
    assert metrics["safe_rate"] == pytest.approx(1 - failures / episodes)
    assert env.metrics() == {"episodes": 0}


def test_a_seed_fixes_the_worlds_and_each_reset_draws_new_ones():
    first, twin, other = (rss_jax.make_tensor("toy_avoid", 8, seed=seed) for seed in (1, 1, 2))
    start = first.reset()
    assert (start == twin.reset()).all()
    assert (start != other.reset()).all()
    assert (start != first.reset()).all()
    assert first.step_tensor(np.zeros((8, 1)))[4] is None


def test_an_adversary_s_action_follows_the_control():
    env = rss_jax.make_tensor("toy_reach", 2, adversary=True, cfg_overrides={"low": 0, "high": 0})
    env.reset()
    np.testing.assert_allclose(env.step_tensor([[1, 0], [0, -1]])[0], [[0.1], [-0.02]])


def test_listing():
    assert {"go2_stabilize", "go2_locomote", "toy_reach"} <= set(rss_jax.list_tasks("safety"))
    assert rss_jax.list_tasks("nominal") == ["go2_walker_flat", "toy_reward"]


def stepped_with(actions):
    env = rss_jax.make_tensor("toy_avoid", 4)
    env.reset()
    env.step_tensor(actions)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: rss_jax.make("go2_stabilise"), "Did you mean 'go2_stabilize'"),
        (lambda: rss_jax.make("go2_stabilize", frcition=1), "Did you mean 'friction'"),
        (lambda: rss_jax.make("go2_stabilize", friction="icy"), "friction cannot be 'icy'"),
        (lambda: rss_jax.make("go2_stabilize", friction=(1.0, 0.5)), "rising pair"),
        (lambda: rss_jax.make("go2_stabilize", delay=20), "from 0 to 0.02"),
        (lambda: rss_jax.make("go2_stabilize", pushes=float("inf")), "finite"),
        (lambda: rss_jax.make("toy_avoid", end_criterion="reach-avoid"), "no target"),
        (lambda: rss_jax.make("toy_avoid").mj_model, "no MuJoCo model"),
        (lambda: rss_jax.make("go2_stabilize").place(np.zeros(18), np.zeros(18)), r"qpos must have shape \(19,\)"),
        (lambda: rss_jax.register(rss_jax.spec("go2_stabilize")), "already registered"),
        (
            lambda: rss_jax.register(dataclasses.replace(rss_jax.spec("toy_avoid"), task_id="x", margin_fn=None)),
            "compose",
        ),
        (lambda: rss_jax.make_tensor("toy_avoid", adversary=True), "no adversary"),
        (lambda: rss_jax.make_tensor("toy_avoid", backend="lane"), "Did you mean 'lanes'"),
        (lambda: rss_jax.make_tensor("toy_avoid", 0), "num_envs"),
        (lambda: rss_jax.make_tensor("go2_stabilize", 2 * 10**9), "GB of memory"),
        (lambda: rss_jax.make_tensor("toy_avoid", 4).step_tensor(np.zeros((4, 1))), "reset"),
        (lambda: stepped_with(np.zeros(4)), r"shape \(4, 1\), but has shape \(4,\)"),
        (lambda: stepped_with(jnp.zeros((1, 1))), r"shape \(4, 1\)"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(InputError, match=message):
        call()
