"""The second player and the league, in both families."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from toys import QUICK, assert_trees_equal

import rss_jax
from rss_jax import InputError

SETTINGS = {"ppo": QUICK, "sac": QUICK | {"batch_size": 64, "buffer_size": 4096, "learning_starts": 1024}}
ITERATION = 64 * 16


def model_of(learner, overrides=None, **settings):
    env = rss_jax.make_tensor("toy_reach", 64, adversary=True, **overrides or {})
    return learner("MlpPolicy", env, **SETTINGS[learner.family] | {"dstb_net": (16,)} | settings)


@pytest.mark.parametrize("learner", [rss_jax.IsaacsPPO, rss_jax.IsaacsSAC])
def test_the_attacker_pushes_towards_the_nearer_wall_and_the_control_away(learner):
    model = model_of(learner, {"force_max": 0.06, "low": -0.95, "high": 0.95}, generations=1, horizon=10).learn(6e4)
    x = np.array([[-0.7], [0.7]])
    assert (model.policy(x) * np.sign(x) < -0.5).all()
    assert (model.attacker(np.hstack([x, x * x])) * np.sign(x) > 0.5).all()


@pytest.mark.parametrize("learner", [rss_jax.GameplayPPO, rss_jax.GameplaySAC])
def test_the_ramp_and_the_league_compile_once_and_resume_exactly(learner, tmp_path):
    model, log = model_of(learner, generations=5, league_size=2, force_start=0.5, force_ramp_frac=0.5), []
    for record in model.iterations(10 * ITERATION):
        log.append(record)
        if len(log) == 5:
            model.save(tmp_path / "half.npz")
    assert [record["train/force"] for record in log[:7]] == pytest.approx(
        [0.01, 0.012, 0.014, 0.016, 0.018, 0.02, 0.02]
    )
    assert [record["train/generation"] for record in log] == [0, 0, 1, 1, 2, 2, 3, 3, 4, 4]
    assert model._iterate._cache_size() == 1
    resumed = learner.load(tmp_path / "half.npz", model.env)
    assert list(resumed.iterations(10 * ITERATION)) == log[5:]
    assert_trees_equal(resumed.state, model.state)


def test_a_retiring_attacker_replaces_the_most_harmless_and_no_episode_meets_both():
    model = model_of(rss_jax.IsaacsPPO, league_size=4, league_share=0.25, generations=8).learn(ITERATION)
    game, before = model._game, model.state
    before = before._replace(league=before.league._replace(harm=jnp.array([3.0, 2, -1, 5]), admitted=jnp.int32(4)))
    renewed = jax.jit(game.renewed)
    assert_trees_equal(renewed(before, 0.62, before.key), before)
    after = renewed(before, 0.63, before.key)

    def member(state, seat):
        return jax.tree.map(lambda x: x[seat], state.league.members.policies)

    for seat in range(4):
        assert_trees_equal(member(after, seat), before.attacker.policy if seat == 2 else member(before, seat))
    restarted = np.flatnonzero(after.worlds.episode != before.worlds.episode)
    np.testing.assert_array_equal(restarted, game.live + np.flatnonzero(after.league.members.seats(16) == 2))
    new, old = after.attacker.policy.weights, before.attacker.policy.weights
    assert_trees_equal(new.critic, old.critic)
    assert (new.actor["Dense_0"]["kernel"] != old.actor["Dense_0"]["kernel"]).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: rss_jax.IsaacsPPO("MlpPolicy", rss_jax.make_tensor("toy_reach", 64)), "adversary=True"),
        (lambda: model_of(rss_jax.SafetySAC), "adversary=False"),
        (lambda: rss_jax.PPO("MlpPolicy", rss_jax.make_tensor("toy_reach", 64), league_size=2), "--adversary"),
        (lambda: model_of(rss_jax.IsaacsPPO, league_size=17), "leaves a member with none"),
        (lambda: model_of(rss_jax.IsaacsPPO, league_share=0.75), "less than 1"),
        (lambda: model_of(rss_jax.IsaacsPPO, force_end=-1), "force_end cannot be -1"),
        (lambda: model_of(rss_jax.IsaacsPPO, ctrl_action_dim=2), "must be 1"),
        (lambda: model_of(rss_jax.IsaacsSAC, dstb_goal="failure"), "share their critics"),
    ],
)
def test_bad_settings_are_named(call, message):
    with pytest.raises(InputError, match=message):
        call()
