import numpy as np
import pytest
from toys import QUICK

import rss_jax
from rss_jax.learners.evaluation import evaluate


def test_each_world_counts_once_however_short_its_episode():
    """A point from U(-0.5, 0.5) that drifts by 0.8 in all survives if it starts below 0.2."""
    env = rss_jax.make_tensor("toy_avoid", 4000, speed=0.0, drift=0.8 / 250, episode_steps=250)
    scores = evaluate(rss_jax.PPO("MlpPolicy", env, **QUICK).policy, env)
    low, high = scores["safe_rate_interval"]
    assert scores["episodes"] == 4000
    assert low < 0.7 < high < low + 0.03
    assert scores["episode_length"] == pytest.approx(250 * (0.7 + 0.3 * (1 - 0.15 / 0.8)), rel=0.01)


def test_evaluation_meets_full_difficulty_and_no_training_spawn():
    env = rss_jax.make_tensor("toy_reward", 500, speed=0.0, episode_steps=1)
    reward = evaluate(rss_jax.PPO("MlpPolicy", env, **QUICK).policy, env)["reward_per_step"]
    assert reward == pytest.approx(0.66, abs=0.03)  # the first level would give 0.7
    assert reward != pytest.approx(np.mean(1 - np.abs(env.reset() + 0.3)), abs=1e-5)
