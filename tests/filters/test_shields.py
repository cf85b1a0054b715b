"""Shields on the double integrator, whose exact discrete-time value is a matter of braking."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import rss_jax
from rss_jax import CBFFilter, InputError, Model, QCBFFilter, RCBFFilter, RolloutShield, Status, ValueShield
from rss_jax.learners.attacks import catalogue
from rss_jax.learners.evaluation import Scorer
from rss_jax.tasks.margins import avoid_only

DT = 0.05


def brake(x):
    return jnp.clip(-x[:, 1:] / DT, -1, 1)


def moved(x, u):
    return jnp.concatenate([x[:, :1] + DT * x[:, 1:] + DT**2 / 2 * u, x[:, 1:] + DT * u], 1)


def value(x):
    """Whole steps of full braking, and then one that ends at rest."""
    speed = jnp.abs(x[:, 1])
    whole = jnp.floor(speed / DT) * DT
    rest = x[:, 0] + jnp.sign(x[:, 1]) * (speed * whole - whole**2 / 2 + (speed - whole) * DT / 2)
    return 2 * (1 - jnp.maximum(jnp.abs(x[:, 0]), jnp.abs(rest)))


def q(x, u):
    return value(moved(x, u))


def hostile(x):
    return jnp.where(x[:, :1] > 0, 1.0, -1.0)


@pytest.fixture(scope="module")
def env():
    return rss_jax.make_tensor("double_integrator", 500)


def shields(task):
    model = Model.of(task, avoid_only(task.spec.margin_fn))
    return {
        "value": ValueShield(brake, q, 0.01),
        "qcbf": QCBFFilter(brake, q, 0.01, kappa=0.9),
        "rcbf": RCBFFilter(brake, model, value, 0.01, kappa=0.9),
        "rollout": RolloutShield(brake, model, hostile, 0.01, horizon=60, delay=3, futures=1),
    }


def decided(shield, observation, proposed):
    observation, proposed = jnp.float32(observation), jnp.float32(proposed)
    return jax.jit(lambda s: s.decide(s.start(observation), observation, proposed)[0])(shield)


def test_the_value_is_the_lowest_margin_while_braking():
    x = start = np.random.default_rng(0).uniform([-1, -2.5], [1, 2.5], (200, 2))
    lowest = np.inf
    for _ in range(60):
        lowest, x = np.minimum(lowest, 2 * (1 - np.abs(x[:, 0]))), np.asarray(moved(x, brake(x)))
    np.testing.assert_allclose(value(start), lowest, atol=1e-4)


@pytest.mark.parametrize("kind", ["value", "qcbf", "rcbf", "rollout"])
def test_no_start_that_can_be_saved_is_lost_to_a_hostile_controller(env, kind):
    scorer = Scorer(shields(env.task)[kind].around(hostile, env.task), env)
    savable = value(scorer._start(scorer._controller, scorer._key(0)).worlds.state.world) > 0
    episodes = scorer.play()
    assert savable.mean() > 0.4
    np.testing.assert_array_equal(episodes.lowest_g >= 0, savable)
    assert np.median(episodes.lowest_g[savable]) < 0.06  # it is let right up to the wall
    assert 0.3 < scorer.summary(episodes)["intervention_rate"] < 1


def test_a_projection_changes_only_what_it_must_and_as_little_as_it_can():
    rng = np.random.default_rng(1)
    x, proposed = np.float32(rng.uniform([-1, -1.5], [1, 1.5], (3000, 2))), np.float32(rng.uniform(-1, 1, (3000, 1)))
    x, proposed = x[value(x) > 0], proposed[value(x) > 0]
    action, status, _ = decided(QCBFFilter(brake, q, kappa=0.9), x, proposed)
    floor, tries = 0.9 * q(x, brake(x)), np.linspace(-1, 1, 401, dtype=np.float32)
    fine = q(x, proposed) >= floor
    np.testing.assert_array_equal(status == Status.PASSED, fine)
    np.testing.assert_array_equal(action[fine], proposed[fine])
    assert (q(x, action) >= floor - 1e-6).all()
    accepted = jax.vmap(lambda u: q(x, jnp.full_like(proposed, u)) >= floor)(tries)
    least, projected = np.where(accepted.T, np.abs(tries - proposed), np.inf).min(1), status == Status.PROJECTED
    assert projected.sum() > 0.9 * (~fine).sum() > 100
    assert np.percentile((np.abs(action - proposed)[:, 0] - least)[projected], 95) < 0.1


def test_an_answer_that_the_real_constraint_refuses_gives_way_to_the_fallback():
    def fallback(x):
        return jnp.full((len(x), 1), -0.9)

    def ripples(x, u):
        """A slope leads to a crest that is too low, and only the fallback's action is good enough."""
        return jnp.where(u[:, 0] < -0.8, 1.0, x[:, 0] * (u[:, 0] - 0.5) ** 2 - 0.01)

    action, status, _ = decided(QCBFFilter(fallback, ripples, kappa=0), [[-1.0], [0.0]], [[0.0], [0.0]])
    assert status.tolist() == [Status.UNVERIFIED, Status.INFEASIBLE]
    np.testing.assert_allclose(action, -0.9)


def test_below_the_threshold_no_action_is_believed_to_beat_the_fallback():
    def flattering(x, u):
        return x[:, 0] + 9 * u[:, 0]

    shield = QCBFFilter(jnp.zeros_like, flattering, threshold=0.2)
    action, status, _ = decided(shield, [[0.1], [0.1], [0.3]], [[1.0], [-1.0], [1.0]])
    assert status.tolist() == [Status.INFEASIBLE, Status.INFEASIBLE, Status.PASSED]
    assert action[:, 0].tolist() == [0, 0, 1]


def test_the_classic_filter_meets_several_barriers_and_a_policy_trains_through_it():
    def barriers(x):
        return jnp.array([1 - x[0], 1 - x[1], 1.5 - x.sum()])

    shield = CBFFilter(lambda x: -jnp.ones_like(x), lambda x, u: u, barriers, rate=2.0)
    x = jnp.array([[0.0, 0.0], [0.9, 0.0], [0.7, 0.7], [0.98, 0.42], [3.0, 0.0]])
    action, status, _ = decided(shield, x, np.full((5, 2), 0.5))
    np.testing.assert_allclose(action, [[0.5, 0.5], [0.2, 0.5], [0.1, 0.1], [0.04, 0.16], [-1, -1]], atol=1e-4)
    assert status.tolist() == [Status.PASSED, *[Status.PROJECTED] * 3, Status.INFEASIBLE]

    @jax.jit
    @jax.grad
    def gradient(proposed):
        return jnp.square(shield.decide(shield.start(x[2:3]), x[2:3], proposed)[0].action - np.array([0.4, -0.2])).sum()

    proposed = jnp.full((1, 2), 0.3)
    for _ in range(20):
        proposed -= 0.25 * gradient(proposed)
    np.testing.assert_allclose(proposed, [[0.6, 0.0]], atol=1e-3)  # it has moved along the constraint, and only so


def test_engaging_outranks_releasing_and_the_latch_and_hysteresis_hold():
    def played(margins, grounded=1.0, **settings):
        shield = ValueShield(
            lambda x: 0 * x[:, :1], lambda x, u: x[:, 0], may_release=lambda x: x[:, 1] > 0, **settings
        )

        def step(memory, x):
            decision, memory = shield.decide(memory, x[None], jnp.ones((1, 1)))
            return memory, decision.action[0, 0]

        seen = jnp.stack(jnp.broadcast_arrays(jnp.float32(margins), jnp.float32(grounded)), 1)
        return jax.lax.scan(step, shield.start(seen[:1]), seen)[1].tolist()

    assert played([1, -5, 1, 0.1]) == [1, 0, 1, 1]
    assert played([0.1, -1, 0.1, 0.3, 0.1], hysteresis=0.2) == [1, 0, 0, 1, 1]
    assert played([-1, 1, -1, 1, 1, 1], latch=2) == [0, 0, 0, 0, 0, 1]
    assert played([1, -1, 1, 1], grounded=[0, 0, 0, 1]) == [1, 0, 0, 1]


@pytest.mark.parametrize("preset", [ValueShield, QCBFFilter])
def test_nothing_that_is_not_finite_passes(preset):
    def faulty(x, u):
        return jnp.select([x[:, 0] == 0.1, x[:, 0] == 0.2], [jnp.nan, jnp.inf], q(x, u))

    x = [[0, 0.01], [0, 0.01], [0, 0.01], [np.nan, 0.01], [0, np.inf], [0.1, 0.01], [0.2, 0.01]]
    action, status, _ = decided(preset(brake, faulty), x, np.array([7, np.nan, -np.inf, 1, 1, 1, 1])[:, None])
    faults = np.repeat([Status.BAD_ACTION, Status.BAD_OBSERVATION, Status.BAD_VALUE], 2)
    assert status.tolist() == [Status.PASSED, *faults]
    np.testing.assert_allclose(action[:, 0], [1, -0.2, -0.2, -0.2, 0, -0.2, -0.2], atol=1e-6)
    assert decided(preset(lambda x: x[:, :1] / 0, faulty), [[0, 0]], [[np.nan]]).action == 0


def test_the_fallback_acts_on_the_last_good_reading():
    shield = ValueShield(brake, q)
    _, memory = shield.decide(shield.start(jnp.zeros((1, 2))), jnp.array([[0.0, 1.0]]), jnp.ones((1, 1)))
    assert shield.decide(memory, jnp.array([[0.0, np.nan]]), jnp.ones((1, 1)))[0].action == -1


def test_the_host_loop_plays_the_same_episodes_with_plain_python(env):
    env, attack = env.resized(20), catalogue(1)[1].take(np.array([2]))
    shield = shields(env.task)["value"]
    compiled = Scorer(shield.around(hostile, env.task), env)
    loop = shield.around(lambda x: np.where(np.asarray(x)[:, :1] > 0, 1.0, -1.0), env.task)
    *_, last = Scorer(loop, env).steps(attack, 0.1)
    ours, theirs = compiled.summary(last), compiled.summary(compiled.play(attack, 0.1))
    assert ours.keys() == theirs.keys() >= {"intervention_rate", "intervention_size", "jerk"}
    for name in ours:
        assert ours[name] == pytest.approx(theirs[name], rel=1e-4)


def test_jerk_is_the_third_difference_of_the_action():
    env = rss_jax.make_tensor("toy_avoid", 2, drift=0.0, speed=0.0, episode_steps=8)
    cubic = rss_jax.Controller(lambda memory, state, x: (1e-3 * state.steps[:, None] ** 3 + 0.3, memory))
    scorer = Scorer(ValueShield(jnp.zeros_like, lambda x, u: 1 + 0 * x[:, 0]).around(cubic, env.task), env)
    scores = scorer.summary(scorer.play())
    assert (scores["jerk"], scores["intervention_rate"]) == pytest.approx((6e-3 * 5 / 8, 0), abs=1e-6)


def test_a_learner_explores_through_a_shield_without_failing(tmp_path):
    env = rss_jax.make_tensor("toy_reward", 64, drift=0.05)
    shield = ValueShield(lambda x: -jnp.sign(x), lambda x, u: 0.95 - jnp.abs(x + 0.05 + 0.1 * u)[:, 0])
    settings, bare, guarded = {"net": (16, 16), "n_steps": 50, "batch_size": 256}, [], []
    rss_jax.PPO("MlpPolicy", env, **settings).learn(1e4, bare.append)
    model = rss_jax.PPO("MlpPolicy", env, shield=shield, **settings).learn(2e5, guarded.append)
    assert bare[0]["rollout/safe_rate"] < 0.7
    assert min(record["rollout/safe_rate"] for record in guarded) == 1
    assert guarded[0]["train/intervention_rate"] > guarded[-1]["train/intervention_rate"]
    assert guarded[-1]["rollout/reward_per_step"] > guarded[0]["rollout/reward_per_step"] + 0.3
    model.save(tmp_path / "model.npz")
    with pytest.raises(InputError, match="through a shield"):
        rss_jax.PPO.load(tmp_path / "model.npz", env)
    with pytest.raises(InputError, match="one fixed controller"):
        rss_jax.PPO("MlpPolicy", env, shield=RolloutShield(brake, Model.of(env.task), hostile))
