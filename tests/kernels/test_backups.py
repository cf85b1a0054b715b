import json
import pathlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from rss_jax.kernels.backups import Payoff, Steps, backup, lambda_returns, stopping_value
from rss_jax.learners.settings import PPOSettings

REFERENCE = json.loads((pathlib.Path(__file__).parents[1] / "data/backups.json").read_text())


def trajectory(problem, g, l, values, last_value, done, terminal_type="all"):
    """As the reference treats it: every ending is terminal."""
    g, l, values, done = jnp.float32(g), jnp.float32(l), jnp.float32(values), jnp.bool_(done)
    last = g if terminal_type == "g" else stopping_value(problem, Payoff(g, l))
    return Steps(Payoff(g, l), values, jnp.append(values[1:], last_value), done, done, last)


@pytest.mark.parametrize("rollout", REFERENCE["rollouts"], ids=lambda rollout: rollout["name"])
def test_returns_match_the_reference(rollout):
    inputs = [np.transpose(rollout[name]) for name in ("g", "l", "values", "last_values", "dones")]
    for case in rollout["cases"]:

        def of_one_world(*world, case=case):
            steps = trajectory(case["problem"], *world, case["terminal_type"])
            forms = (0.0, True), (0.0, False), (case["gae_lambda"], False)
            return [lambda_returns(case["problem"], steps, case["gamma"], *form) for form in forms]

        actual = jax.jit(jax.vmap(of_one_world, out_axes=1))(*inputs)
        np.testing.assert_allclose(actual, [case["targets"], case["targets"], case["returns"]], atol=REFERENCE["atol"])


def test_backups_match_the_reference_s_replay():
    replay = REFERENCE["replay"]
    payoff, terminal = (
        Payoff(jnp.array(replay["g"]), jnp.array(replay["l"])),
        np.greater(replay["dones"], replay["timeouts"]),
    )
    for case in replay["cases"]:
        last = payoff.g if case["terminal_type"] == "g" else stopping_value(case["problem"], payoff)
        onward = backup(case["problem"], payoff, jnp.array(replay["v_next"]), case["gamma"])
        np.testing.assert_allclose(np.where(terminal, last, onward), case["targets"], atol=REFERENCE["atol"])


def test_discount_schedules_match_the_reference():
    usual = {"ratio": 0.1, "period_frac": 0.2, "anneal_frac": 0.5}
    schedules = [s for s in REFERENCE["gamma_schedules"] if all(s["params"].get(k, v) == v for k, v in usual.items())]
    assert {schedule["kind"] for schedule in schedules} == {"step", "geometric"}
    for s in schedules:
        settings = PPOSettings(gamma_schedule=s["kind"], gamma=s["params"]["init"], gamma_end=s["params"]["end"])
        np.testing.assert_allclose([settings.gamma_at(f) for f in s["fractions"]], s["gammas"], atol=1e-7)


@pytest.mark.parametrize(
    ("problem", "g", "l", "values", "last_value", "done", "true_value"),
    [
        ("avoid", [-0.5, 1, 1], [0] * 3, [0] * 3, 1, [0] * 3, -0.5),
        ("reach-avoid", [1, 1, -1], [0.2, -0.5, -0.5], [0.2, 0.1, 0.1], 0, [0, 0, 1], 0.2),
        ("avoid", [1] * 48, [0] * 48, [1.1] * 48, 1.1, [0] * 48, 1.0),
        ("reach-avoid", [1] * 48, [-0.5] * 48, [-0.6] * 48, -0.6, [0] * 48, -0.5),
    ],
)
def test_only_the_nested_return_respects_min_and_max(problem, g, l, values, last_value, done, true_value):
    steps = trajectory(problem, g, l, values, last_value, done)
    assert lambda_returns(problem, steps, 0.99, 0.95)[0] == pytest.approx(true_value, abs=1e-5)
    assert abs(lambda_returns(problem, steps, 0.99, 0.95, nested=False)[0] - true_value) > 0.8


@pytest.mark.parametrize("seed", range(5))
def test_undiscounted_returns_are_the_outcomes_of_whole_paths(seed):
    g, l, values = np.random.default_rng(seed).normal([[1], [-0.5], [0]], 0.6, (3, 12))
    safe_so_far = np.minimum.accumulate(g)
    outcomes = {
        "avoid": g.min(),
        "reach-avoid": np.minimum(l, safe_so_far).max(),
        "reach-stay": min(l[-1], g.min()),
    }
    for problem, outcome in outcomes.items():
        steps = trajectory(problem, g, l, values, 0, np.arange(12) == 11)
        assert lambda_returns(problem, steps, 1.0, 1.0)[0] == pytest.approx(outcome, abs=1e-5)
        assert (lambda_returns(problem, steps, 0.9, 0.7) <= g + 1e-6).all()


def test_loitering_outside_the_target_is_not_a_win():
    value = 1.0
    for _ in range(100):
        value = backup("reach-avoid", Payoff(jnp.float32(1), jnp.float32(-0.5)), value, 0.9)
    assert value == pytest.approx(-0.5, abs=1e-3)


def test_the_reward_return_is_a_discounted_sum():
    reward, done = jnp.array([1.0, 2.0, 4.0]), jnp.array([False, False, True])
    steps = Steps(Payoff(reward, None, reward), jnp.array([9.0, 7, 5]), jnp.array([7.0, 5, 3]), done, done, reward)
    for nested in (True, False):
        np.testing.assert_allclose(lambda_returns("reward", steps, 0.5, 1.0, nested), [3, 4, 4])
