"""The rules of an episode, on every built-in task and on every back end."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from toys import assert_trees_equal

import rss_jax
from rss_jax.tasks.batch import Batch

WORLDS, STEPS = 48, 30
CASES = [
    *((name, "lanes") for name in rss_jax.list_tasks() if not name.startswith("toy")),
    ("go2_stabilize", "xla"),
    ("go2_stabilize", "mujoco"),
]


class Case:
    def __init__(self, name, backend):
        self.task = rss_jax.make(name, episode_steps=STEPS, end_criterion="failure")
        self.batch = Batch(self.task, backend)
        self.step = jax.jit(self.batch.step)
        self.margins = jax.jit(jax.vmap(self.task.margins))
        self.start, _ = self.batch.reset(jax.random.split(jax.random.key(0), WORLDS))
        self.still = jnp.zeros((WORLDS, self.task.action_size))

    @functools.cached_property
    def history(self):
        """The states and transitions of worlds that range from idle to thrashing."""
        rng, state, steps = np.random.default_rng(0), self.start, []
        lean = rng.uniform(-1, 1, self.still.shape)
        for _ in range((4 if self.batch.backend == "xla" else 20) * STEPS):
            action = np.float32(np.linspace(0, 1, WORLDS)[:, None] * (lean + rng.uniform(-1, 1, lean.shape)))
            state, transition = self.step(state, action)
            steps.append((state, transition))
        return jax.tree.map(lambda *xs: np.stack(xs), *steps)


@pytest.fixture(scope="module", params=CASES, ids="-".join)
def case(request):
    return Case(*request.param)


def world(tree, index):
    return jax.tree.map(lambda x: x[index], tree)


def test_every_spawn_is_safe_and_new(case):
    states, steps = case.history
    assert not states.failed.any()
    starts = np.concatenate([x.reshape(*x.shape[:2], -1) for x in jax.tree.leaves(states.world)], 2)
    starts = starts[steps.outcome.done]
    assert len(starts) >= 4 * WORLDS
    assert len(np.unique(starts, axis=0)) == len(starts)


def test_episodes_end_exactly_on_failure_or_the_time_limit(case):
    states, steps = case.history
    outcome = steps.outcome
    assert outcome.failure.any()
    assert outcome.timeout.any()
    np.testing.assert_array_equal(outcome.failure, steps.g < 0)
    np.testing.assert_array_equal(outcome.timeout[1:], (states.steps[:-1] == STEPS - 1) & ~outcome.failure[1:])
    np.testing.assert_array_equal(outcome.done, outcome.failure | outcome.timeout)
    np.testing.assert_array_equal(states.steps == 0, outcome.done)
    assert not (outcome.success & outcome.failure).any()


def test_margins_are_those_of_the_returned_state(case):
    states, steps = case.history
    for t in range(0, 100, 7):
        going_on = ~steps.outcome.done[t]
        for returned, recomputed in zip((steps.g, steps.l), case.margins(world(states, t)), strict=True):
            if returned is not None:
                np.testing.assert_allclose(returned[t][going_on], recomputed[going_on], atol=1e-4)


def test_the_last_transition_comes_from_before_the_reset(case):
    _, ending = case.step(case.start._replace(steps=case.start.steps + STEPS - 1), case.still)
    _, going_on = case.step(case.start, case.still)
    assert ending.outcome.done.all()
    kept = np.flatnonzero(~going_on.outcome.done)
    assert len(kept) > WORLDS / 2
    ending, going_on = world((ending, going_on), kept)
    assert ending.outcome.timeout.all()
    assert_trees_equal((ending.final_observation, ending.g, ending.l), (going_on.observation, going_on.g, going_on.l))
    assert (ending.observation.actor != ending.final_observation.actor).any(1).all()


def test_nothing_but_the_level_outlives_an_episode(case):
    ending = case.start._replace(steps=case.start.steps + STEPS)
    soiled = jax.tree.map(lambda x: jnp.full_like(x, 3), ending)._replace(
        key=ending.key, level=ending.level, failed=ending.steps > 0
    )
    assert_trees_equal(case.step(soiled, case.still)[0], case.step(ending, case.still)[0])


@pytest.mark.parametrize("poison", [np.nan, np.inf])
def test_a_world_that_is_not_finite_fails_and_resets_alone(case, poison):
    start = case.start
    (position, *rest), tree = jax.tree.flatten(start.world)
    poisoned = tree.unflatten([position.at[0, 1].set(poison), *rest])
    state, step = case.step(start._replace(world=poisoned), case.still)
    assert step.g[0] < 0
    assert step.outcome.failure[0]
    assert state.steps[0] == 0
    assert all(np.isfinite(x).all() for x in jax.tree.leaves((state, step)))
    assert case.batch.tally.summary(step.tally[0])["unsound_rate"] == 1
    assert_trees_equal(world((state, step), slice(1, None)), world(case.step(start, case.still), slice(1, None)))


def test_an_action_that_is_not_a_number_is_a_failure(case):
    _, step = case.step(case.start, case.still.at[:, 0].set(jnp.nan))
    assert step.outcome.failure.all()


def test_reset_and_step_return_the_same_types(case):
    key = jax.random.key(0)
    start = jax.eval_shape(case.task.reset, key)
    after = jax.eval_shape(case.task.step, start, case.still[0])
    assert start == after
    assert not any(x.weak_type for x in jax.tree.leaves(after))


def test_the_actor_sees_nothing_from_the_simulation_alone(case):
    terms = {term.name: term for term in case.task.system.terms}
    assert {terms[name].source for name in case.task.observation_layout} <= {"robot", "perception"}
    assert case.history[1].observation.actor.shape[-1] == sum(case.task.observation_layout.values())
