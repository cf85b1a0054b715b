import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import rss_jax
from benchmarks import grid
from rss_jax import Controller, InputError, RedTeam
from rss_jax.learners.attacks import catalogue, drawn_scripts
from rss_jax.learners.evaluation import evaluate
from rss_jax.learners.rollout import spawn


def test_at_the_true_break_force_the_red_team_fells_one_episode_in_twenty():
    def damped(x):
        return jnp.clip(-6 * x[:, :1] - x[:, 1:], -1, 1)

    env = rss_jax.make_tensor("pendulum", 4000)
    force = grid.true_break_force(env.task, damped, 4.0, points=101)
    scores = RedTeam(damped, env, force, restarts=1, steps=8e5).at(force)
    assert scores["safe_rate"] == pytest.approx(0.95, abs=0.012)
    assert scores["scripted_safe_rate"] > 0.965  # a steady pull fells only the spawns on its own side


def test_the_break_force_of_a_point_that_cannot_resist():
    """It starts within 0.5 of the middle, so ten pushes outwards of 0.0525 take one in twenty to a wall."""
    env = rss_jax.make_tensor("toy_reach", 2000, speed=0.0, episode_steps=10)
    report = RedTeam(lambda x: 0 * x, env, force=0.08, restarts=2, steps=5e5).report()
    assert report["break_force"] == pytest.approx(0.0525, rel=0.04)
    assert report["worst_attack"].startswith("new attacker")
    assert (report["safe_rate"], report["scripted_safe_rate"]) == pytest.approx((0.4, 0.7), abs=0.04)
    rates = [point["safe_rate"] for point in report["curve"]]
    assert rates == sorted(rates, reverse=True)
    assert min(report["attacker_steps"]) >= 5e5


def test_a_controller_s_memory_lasts_for_one_episode():
    counter = Controller(lambda count, state, x: (0 * x, count + 1), lambda state: jnp.zeros(len(state.steps)))
    env = rss_jax.make_tensor("toy_reach", 3)
    counter = Controller.of(counter, env.task)
    worlds = spawn(env.batch, 3, jax.random.key(0))._replace(memory=jnp.full(3, 7.0))
    worlds = worlds._replace(state=worlds.state._replace(steps=jnp.array([7, 0, 7])))
    assert counter.step(worlds, env.task)[1].tolist() == [8, 1, 8]
    with pytest.raises(InputError, match=r"actions must have shape \(3, 1\)"):
        evaluate(lambda x: x[:, 0], env)


def test_the_catalogue_plays_what_its_names_say():
    names, scripts = catalogue(3)
    worlds = spawn(rss_jax.make_tensor("toy_reach").batch, len(names), jax.random.key(0))

    def at(step):
        return scripts.directions(worlds._replace(state=worlds.state._replace(steps=jnp.full(len(names), step))))

    played = dict(zip(names, np.asarray(jax.vmap(at, out_axes=1)(jnp.arange(100))), strict=True))
    np.testing.assert_allclose(np.linalg.norm(list(played.values()), axis=-1), 1, atol=1e-5)
    steady = [forces for name, forces in played.items() if "steady" in name]
    assert len(steady) >= 16
    assert not np.diff(steady, axis=1).any()
    assert played["square wave (0, 1, 0) of 8 steps"][:9, 1].tolist() == [1] * 4 + [-1] * 4 + [1]
    assert [len(list(run)) for _, run in itertools.groupby(played["random, new every 25 steps"][:, 0])] == [25] * 4


def test_training_scripts_point_every_way_and_some_are_calm():
    scripts = drawn_scripts(jnp.arange(4000, dtype=jnp.uint32), 3)
    assert (~scripts.direction.any(1)).mean() == pytest.approx(0.4, abs=0.03)
    np.testing.assert_allclose(scripts.direction.mean(0), 0, atol=0.03)
    assert (scripts.hold.min(), scripts.hold.max() > 150) == (2, True)
