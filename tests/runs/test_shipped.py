import json

import pytest

import rss_jax
from rss_jax.runs.config import resolve
from rss_jax.runs.directory import SHIPPED

NAMES = sorted(folder.name for folder in SHIPPED.iterdir())


def test_the_three_tasks_have_policies():
    assert {"go2_stabilize", "go2_locomote", "go2_walker_flat"} <= set(NAMES)


@pytest.mark.parametrize("name", NAMES)
def test_a_shipped_policy_is_small_and_comes_from_the_default_recipe(name):
    run = rss_jax.load(name)
    config = run.config
    default = resolve({"task": config.run.task, "adversary": config.run.adversary, "problem": config.learner.problem})
    assert (config.name, config) == (name, default)
    assert sum(path.stat().st_size for path in run.directory.path.iterdir()) < 1e6


@pytest.mark.parametrize("name", NAMES)
def test_a_shipped_policy_still_does_what_its_evaluation_says(name):
    run = rss_jax.load(name)
    stored, scores = json.loads(run.directory.evaluation.read_text()), run.evaluate(episodes=96, seed=1)
    assert scores["safe_rate"] > stored["safe_rate"] - 0.06
    for key in {"in_target_share", "velocity_error"} & stored.keys():
        assert scores[key] == pytest.approx(stored[key], abs=0.04)


def test_the_fallback_also_stands_in_c_mujoco():
    scores = rss_jax.load("go2_stabilize").evaluate(48, "mujoco", env_overrides={"episode_steps": 200})
    assert scores["success_rate"] > 0.9
    assert scores["baselines"]["random_action"]["safe_rate"] == 0
