"""PPO on probes whose values are known, one mechanism at a time."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from toys import QUICK, assert_trees_equal

import rss_jax
from rss_jax import PPO, InputError, ReachAvoidPPO, SafetyPPO
from rss_jax.kernels.backups import Payoff
from rss_jax.learners import ppo
from rss_jax.learners.evaluation import evaluate
from rss_jax.learners.hyper import Hyper
from rss_jax.learners.rollout import Move, Rollout, collect
from rss_jax.learners.settings import PPOSettings
from rss_jax.tasks.task import Outcome


def model_of(task, learner=PPO, overrides=None, **settings):
    return learner("MlpPolicy", rss_jax.make_tensor(task, 64, **overrides or {}), **QUICK | settings)


def values(model, positions):
    policy, x = model.policy, np.array(positions)
    return policy.value(np.stack([x, x, x * x], 1))


def records(model, steps):
    return list(model.iterations(steps))


def test_an_avoid_learner_holds_against_a_drift_that_fells_the_baselines():
    model = model_of("toy_avoid", SafetyPPO).learn(6e4)
    scores = evaluate(model.policy, model.env.resized(200))
    assert scores["safe_rate"] == 1
    assert scores["baselines"]["zero_action"]["safe_rate"] == 0
    assert scores["baselines"]["random_action"]["safe_rate"] < 0.1
    assert "success_rate" not in scores


@pytest.mark.parametrize("returns", ["nested", "additive"])
def test_a_reach_avoid_learner_reaches(returns):
    model = model_of("toy_reach", ReachAvoidPPO, {"end_criterion": "reach-avoid"}, returns=returns).learn(6e4)
    scores = evaluate(model.policy, model.env.resized(200))
    assert scores["success_rate"] == 1
    assert scores["baselines"]["zero_action"]["success_rate"] == 0


@pytest.mark.parametrize(
    ("task", "problem", "goal"), [("toy_reach", "reach-stay", 0.7), ("toy_reward", "reward", -0.3)]
)
def test_a_learner_settles_where_it_is_paid_most(task, problem, goal):
    model = model_of(task, problem=problem, gamma=0.9, gamma_anneal=False).learn(1e5)
    observation = model.env.reset()
    for _ in range(40):
        observation, *_ = model.env.step_tensor(model.predict(observation)[0])
    np.testing.assert_allclose(observation, goal, atol=0.1)


@pytest.mark.parametrize("timeouts", ["bootstrap", "terminal"])
def test_the_critic_finds_the_known_value_across_time_limits(timeouts):
    """The point cannot move and earns r = 1 - |x + 0.3| at every step. Each episode lasts one step."""
    overrides = {"speed": 0.0, "episode_steps": 1}
    model = model_of("toy_reward", overrides=overrides, gamma=0.5, timeouts=timeouts).learn(1e5)
    rewards = np.array([0.9, 0.7, 0.4])
    np.testing.assert_allclose(
        values(model, [-0.2, 0, 0.3]), rewards * (2 if timeouts == "bootstrap" else 1), atol=0.06
    )


def test_targets_for_failure_timeout_and_both_by_hand():
    def column(*entries):
        return jnp.array([entries, entries]).at[1].set(entries[0])

    payoff = Payoff(g=column(1.0, -0.1, 1.0, -0.1), l=column(-0.5, -0.5, -0.5, -0.5))
    failure, timeout = column(False, True, False, True), column(False, False, True, False)  # failure wins the tie
    value = jnp.array([[0.0] * 4, [0.2, 99, 99, 99]])  # 99 belongs to the next episode
    next_value = jnp.array([[0.2, 99, 0.4, 99], [0.6] * 4])
    rollout = Rollout(None, None, payoff, Outcome(failure, failure & False, timeout, failure | timeout), *[None] * 3)

    def first_targets(**settings):
        settings = PPOSettings(problem="reach-avoid", gamma=0.9, gae_lambda=0.5, **settings)
        return ppo.returns(rollout, value, next_value, settings, Hyper.at(settings, 0.0))[0]

    going_on = 0.1 * -0.5 + 0.9 * (0.5 * 0.2 + 0.5 * (0.1 * -0.5 + 0.9 * 0.6))
    np.testing.assert_allclose(first_targets(), [going_on, -3, 0.1 * -0.5 + 0.9 * 0.4, -3], atol=1e-6)
    np.testing.assert_allclose(
        first_targets(timeouts="terminal", failure_value=0), [going_on, -0.5, -0.5, -0.5], atol=1e-6
    )
    np.testing.assert_allclose(first_targets(terminal_type="g", failure_value=0)[1], -0.1)


def test_a_rollout_values_the_state_from_before_each_timeout():
    model = model_of("toy_avoid", overrides={"speed": 0.0, "drift": 0.01, "episode_steps": 5})
    idle = Move(jnp.zeros((64, 1))), None
    _, rollout, _ = collect(model.env.batch, lambda *_: idle, model.state.worlds, jax.random.key(0), 13, 1.0)
    assert rollout.outcome.timeout.sum(0).min() >= 2
    positions = rollout.features[..., 0]
    np.testing.assert_allclose(rollout.reached(positions, lambda x: x[..., 0]), positions + 0.01, atol=1e-6)


def test_a_horizon_shortens_training_episodes_and_not_those_of_evaluation():
    model = model_of("toy_avoid", overrides={"speed": 0.0, "drift": 0.0}, horizon=7, long_share=0.25)
    log = records(model, 25 * 1024)[3:]
    lengths, episodes = np.transpose([(r["rollout/episode_length"], r["rollout/episodes"]) for r in log])
    assert np.average(lengths, weights=episodes) == pytest.approx(1 / (0.75 / 7 + 0.25 / 50), rel=0.02)
    assert evaluate(model.policy, model.env)["episode_length"] == 50


def test_a_success_that_ends_an_episode_is_worth_more_than_the_rim():
    yes, no = jnp.array([True]), jnp.array([False])
    rollout = Rollout(None, None, Payoff(jnp.array([2.0]), jnp.array([0.001])), Outcome(no, yes, no, yes), *[None] * 3)
    for success_value, worth in (1.0, 1.0), (5.0, 2.0), (0.0, 0.001):
        settings = PPOSettings(problem="reach-avoid", success_value=success_value)
        assert rollout.endings(settings, Hyper.at(settings, 0.0))[1] == pytest.approx(worth)


def test_worlds_that_turn_nan_are_reported_and_spoil_nothing():
    model = model_of("toy_avoid", overrides={"broken_above": 0.4})
    assert max(record["rollout/unsound_rate"] for record in records(model, 5000)) > 0.5
    assert all(np.isfinite(x).all() for x in jax.tree.leaves(model.state))


def test_schedules_and_curricula_compile_once():
    model = model_of("toy_reward", problem="avoid", final_lr_factor=0.1, adaptive_lr=True)
    log = records(model, 10 * 1024)
    assert log[0]["rollout/level"] < log[-1]["rollout/level"]
    assert [log[i]["train/gamma"] for i in (0, 3, 9)] == pytest.approx([0.99, 0.999, 0.9999])
    assert model._iterate._cache_size() == 1


def test_the_program_does_not_grow_with_the_rollout():
    def lines(n_steps, n_epochs):
        model = model_of("toy_reach", n_steps=n_steps, n_epochs=n_epochs)
        return model._iterate.lower(model.state, None, model._hypers(0.0)).as_text().count("\n")

    assert lines(48, 9) <= lines(8, 2) * 1.05


def test_the_kl_stop_ends_an_update_early():
    free, stopped = (records(model_of("toy_avoid", n_epochs=10, target_kl=kl), 1)[0] for kl in (None, 1e-4))
    assert 1 <= stopped["train/minibatches"] < 10
    assert free["train/minibatches"] == 40


def test_the_adaptive_rate_follows_the_kl_within_bounds():
    adapt = functools.partial(ppo.adapted_rate, desired=0.01)
    cases = [(1e-3, 0.03), (1e-3, 0.01), (1e-3, 0.001), (1e-3, 0.0), (1e-5, 1.0), (1e-2, 0.001)]
    np.testing.assert_allclose([adapt(*c) for c in cases], [1e-3 / 1.5, 1e-3, 1.5e-3, 1e-3, 1e-5, 1e-2], rtol=1e-6)
    log = records(model_of("toy_avoid", adaptive_lr=True, desired_kl=100.0, learning_rate=1e-3), 3 * 1024)
    assert [record["train/learning_rate"] for record in log] == pytest.approx([1e-3, 1.5e-3, 2.25e-3])


def test_the_standard_deviation_keeps_its_bounds():
    log = records(model_of("toy_avoid", ent_coef=10.0, max_std=0.33), 2e4)
    assert max(record["train/std"] for record in log) == pytest.approx(0.33)


def test_the_floor_of_the_noise_can_be_annealed():
    settings = PPOSettings(init_std=0.3, min_std=0.1, std_anneal_frac=0.5)
    assert [Hyper.at(settings, p).min_std for p in (0, 0.25, 0.5, 1)] == pytest.approx([0.3, 0.2, 0.1, 0.1])


def test_a_seed_fixes_the_run():
    first, twin, other = (model_of("toy_reach", seed=seed).learn(3000) for seed in (1, 1, 2))
    assert_trees_equal(first.state, twin.state)
    assert (first.policy.weights.log_std != other.policy.weights.log_std).all()


def test_a_warm_start_carries_weights_and_freezes_statistics_for_a_while():
    source = model_of("toy_avoid").learn(3000).policy
    model = model_of("toy_reach", norm_freeze_steps=2048).warm_start(source)
    assert_trees_equal(model.policy.weights, source.weights)
    assert_trees_equal(model.learn(2048).policy.normalizer, source.normalizer)
    assert model.learn(1).policy.normalizer.seen > source.normalizer.seen
    other = model_of("toy_reward").warm_start(source, std=0.5).policy.weights
    assert np.exp(other.log_std) == pytest.approx(0.5)
    assert (other.critic["Dense_0"]["kernel"] != source.weights.critic["Dense_0"]["kernel"]).all()
    with pytest.raises(InputError, match="equal networks"):
        model_of("toy_reach", net=(8,)).warm_start(source)
    with pytest.raises(InputError, match="go2_stabilize has 12 actions"):
        source.check_fits(rss_jax.make("go2_stabilize"))


def test_the_reference_s_keywords_work_and_a_callback_can_stop():
    model = ReachAvoidPPO(
        "MlpPolicy", rss_jax.make_tensor("toy_reach", 30), normalize_obs=True, adaptive_lr=True, ent_coef=1e-4,
        n_steps=48, batch_size=24576, policy_kwargs={"log_std_init": -1.204, "net_arch": {"pi": [8], "vf": [4, 4]}},
    )  # fmt: skip
    assert (model.settings.init_std, model.settings.critic_net) == (pytest.approx(0.3, abs=1e-4), (4, 4))
    assert model.learn(1e6, callback=lambda record: record["steps"] < 2000).num_timesteps == 2 * 30 * 48
    draws = [model.predict([[0.0]], deterministic=False)[0].item() for _ in range(2)]
    assert draws[0] != draws[1]


@pytest.mark.parametrize(
    ("task", "learner", "settings", "message"),
    [
        ("toy_avoid", ReachAvoidPPO, {}, "no target"),
        ("toy_reach", PPO, {"problem": "reward"}, "no dense reward"),
        ("toy_reach", SafetyPPO, {"problem": "reach-avoid"}, "SafetyPPO solves avoid"),
        ("toy_reach", PPO, {"normalize_reward": True}, "g is never normalised"),
        ("toy_reach", PPO, {"n_step": 4}, "Did you mean 'n_steps'"),
        ("toy_reach", PPO, {"gamma": 1.0}, "gamma cannot be 1.0"),
        ("toy_reach", PPO, {"min_std": 0.5, "max_std": 0.4}, "cannot exceed"),
        ("toy_reach", PPO, {"n_steps": 10**9}, "GB of memory"),
    ],
)
def test_bad_settings_are_named(task, learner, settings, message):
    with pytest.raises(InputError, match=message):
        model_of(task, learner, **settings)
