import collections

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats
from toys import QUICK

import rss_jax
from rss_jax import SAC, InputError
from rss_jax.learners.evaluation import evaluate
from rss_jax.learners.replay import Experience, Replay

SETTINGS = QUICK | {"batch_size": 128, "buffer_size": 8192, "learning_starts": 1024}


def model_of(task, learner=SAC, overrides=None, **settings):
    return learner("MlpPolicy", rss_jax.make_tensor(task, 32, **overrides or {}), **SETTINGS | settings)


def test_a_reach_avoid_learner_reaches():
    model = model_of("toy_reach", rss_jax.ReachAvoidSAC, {"end_criterion": "reach-avoid"}).learn(3e4)
    assert evaluate(model.policy, model.env.resized(200))["success_rate"] == 1


def test_entropy_stays_out_of_the_value_and_a_timeout_takes_the_state_before_the_reset():
    """The point cannot move, so its value is its g, however hot the actor is and however short the episode."""
    model = model_of(
        "toy_avoid", overrides={"speed": 0.0, "drift": 0.0, "episode_steps": 1}, min_alpha=1.0, gamma_end=0.9
    ).learn(3e4)
    features = model.state.worlds.features
    np.testing.assert_allclose(model._critic(model.state, features), 1 - np.abs(features[:, 0]), atol=0.06)


def test_the_density_of_a_squashed_action():
    policy = model_of("toy_avoid", init_std=0.9).policy
    action, log_probability = policy.draw(jnp.zeros((50, 1)), jax.random.key(0))
    action = np.float64(action[:, 0])
    expected = scipy.stats.norm.logpdf(np.arctanh(action), scale=0.9) - np.log(1 - action**2)
    np.testing.assert_allclose(log_probability - np.log(2 * np.pi) / 2, expected, atol=1e-3)


def test_the_replay_holds_what_a_queue_would():
    def rows(values):
        return Experience(*[jnp.array(values, jnp.float32)] * 6)

    replay, queue = Replay.empty(rows(0), 10), collections.deque(maxlen=10)
    for start in range(1, 30, 4):
        replay = replay.with_rows(rows(list(range(start, start + 4))))
        queue.extend(range(start, start + 4))
        assert set(replay.sample(jax.random.key(start), 500).reached.tolist()) == set(queue)


def test_worlds_that_turn_nan_spoil_nothing_and_an_earlier_policy_stays_usable():
    model = model_of("toy_avoid", overrides={"broken_above": 0.4})
    first = model.policy
    assert all(np.isfinite(x).all() for x in jax.tree.leaves(model.learn(4000).state))
    assert first(np.ones(1)) != model.policy(np.ones(1))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"clip_range": 0.1}, "clip_range is a setting of PPO"),
        ({"buffer_size": 2 * 10**9}, "transitions of replay need about"),
        ({"buffer_size": 100}, "must hold an iteration"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(InputError, match=message):
        model_of("toy_avoid", **settings)
