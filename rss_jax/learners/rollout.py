"""Playing many worlds, for every learner and for evaluation."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from rss_jax.kernels.backups import Payoff, stopping_value
from rss_jax.learners.hyper import Hyper
from rss_jax.learners.settings import Settings
from rss_jax.tasks.batch import Batch, Observation, Transition
from rss_jax.tasks.task import Outcome, State, Task


class Worlds(NamedTuple):
    state: State
    features: Array  # [worlds, size], raw: the actor's observation, then the privileged one
    episode: Array  # uint32[worlds]: a number that is new with each episode
    memory: Any = ()  # a controller's own state

    def observation(self, task: Task) -> Array:
        return self.features[:, : sum(task.observation_layout.values())]


class Move(NamedTuple):
    """What the players do in every world."""

    action: Array
    direction: Array | None = None  # of the disturbance, in the axes of `System.aim`
    force: ArrayLike = 0.0  # one for all worlds, or one for each
    memory: Any = ()


class Rollout(NamedTuple):
    """Arrays have the axes [steps, worlds, ...], but where noted."""

    features: Array  # raw
    choices: Any  # whatever the players recorded
    payoff: Payoff
    outcome: Outcome
    last: Array  # [1, worlds, size]: the features after the last step
    timed_out: Array  # [windows, worlds, size]: features that a time limit's reset has lost
    window: Array  # [steps]: each step's place in `timed_out`

    def reached(self, now: Array, f: Callable[[Array], Array]) -> Array:
        """Given now = f(features), f of the state that each step reached. It is arbitrary where nothing follows."""
        timeout = self.outcome.timeout.reshape(self.outcome.timeout.shape + (1,) * (now.ndim - 2))
        return jnp.where(timeout, f(self.timed_out)[self.window], jnp.concatenate([now[1:], f(self.last)]))

    def part(self, worlds: int, features: int) -> Rollout:
        """The first worlds, with only their trailing features, and no choices."""
        cut = jax.tree.map(lambda x: x[:, :worlds], self._replace(choices=None, window=None))  # type: ignore[arg-type]
        trailing = {name: getattr(cut, name)[..., -features:] for name in ("features", "last", "timed_out")}
        return cut._replace(window=self.window, **trailing)

    def endings(self, settings: Settings, hyper: Hyper) -> tuple[Array, Array]:
        """Whether nothing could have followed each step, and what it is worth if so."""
        problem, payoff, outcome = settings.problem, self.payoff, self.outcome
        assert problem is not None
        ended = outcome.done & ~outcome.timeout
        terminal = outcome.done if settings.timeouts == "terminal" else ended
        if problem == "reward":
            return terminal, stopping_value(problem, payoff)
        # Margins are near 0 on the step that crosses them. Paid only that, a crash could be worth more than waiting,
        # and a success no more than the critic's error.
        if payoff.l is not None:
            won = ended & outcome.success
            payoff = payoff._replace(l=jnp.where(won, jnp.maximum(payoff.l, hyper.success_value), payoff.l))
        last = payoff.g if settings.terminal_type == "g" else stopping_value(problem, payoff)
        return terminal, jnp.where(payoff.g < 0, jnp.minimum(last, hyper.failure_value), last)


def features(observation: Observation) -> Array:
    return jnp.concatenate(observation, -1)


def spawn(batch: Batch, count: int, key: Array, level: ArrayLike = 1.0) -> Worlds:
    spawn_key, number_key = jax.random.split(key)
    state, observation = batch.reset(jax.random.split(spawn_key, count), level)
    return Worlds(state, features(observation), jax.random.bits(number_key, (count,)))


def staggered(batch: Batch, worlds: Worlds, key: Array) -> Worlds:
    """At random points of their episodes, so that time limits do not all fall together."""
    steps = jax.random.randint(key, worlds.episode.shape, 0, batch.time_limits(len(worlds.episode)))
    return worlds._replace(state=worlds.state._replace(steps=steps))


def advance(batch: Batch, worlds: Worlds, move: Move, progress: ArrayLike = 1.0) -> tuple[Worlds, Transition]:
    disturbance = force = None
    if move.direction is not None:
        disturbance = jax.vmap(batch.task.system.aim)(worlds.state.world, move.direction)
        force = jnp.broadcast_to(jnp.float32(move.force), worlds.episode.shape)
    state, reached = batch.step(worlds.state, move.action, disturbance, force, progress)
    return Worlds(state, features(reached.observation), worlds.episode + reached.outcome.done, move.memory), reached


def fresh_where_new(state: State, fresh: Any, memory: Any) -> Any:
    """A world whose episode is new forgets the last."""
    return jax.tree.map(lambda first, kept: jax.vmap(jnp.where)(state.steps == 0, first, kept), fresh, memory)


class Guard(Protocol):
    """What a learner needs of a shield. To the learner it is part of the world."""

    @property
    def judges_actions(self) -> bool: ...

    def start(self, observation: Array) -> Any: ...

    def decide(self, memory: Any, observation: Array, proposed: Array, state: State) -> tuple[Any, Any]: ...


class Guarded(NamedTuple):
    """The memory of worlds that have a guard."""

    own: Any
    intervened: Array

    @staticmethod
    def new(guard: Guard, observation: Array) -> Guarded:
        return Guarded(guard.start(observation), jnp.zeros(len(observation), bool))


def _guarded(guard: Guard, task: Task, worlds: Worlds, move: Move) -> Move:
    observation = worlds.observation(task)
    memory = fresh_where_new(worlds.state, guard.start(observation), worlds.memory.own)
    decision, memory = guard.decide(memory, observation, move.action, worlds.state)
    return move._replace(action=decision.action, memory=Guarded(memory, decision.status > 0))


def collect(
    batch: Batch, choose: Callable[[Worlds, Array], tuple[Move, Any]], worlds: Worlds, key: Array, length: int,
    progress: ArrayLike, guard: Guard | None = None,
) -> tuple[Worlds, Rollout, Array]:  # fmt: skip
    """Plays `length` steps. `choose` gives each move, and what to record of it. Also returns each world's tally."""

    def step(carry: tuple[Worlds, Array, Array], inputs: tuple[Array, Array]) -> tuple[tuple, tuple]:
        (worlds, timed_out, tally), (window, step_key) = carry, inputs
        move, choice = choose(worlds, step_key)
        move = _guarded(guard, batch.task, worlds, move) if guard else move
        following, reached = advance(batch, worlds, move, progress)
        final = jnp.where(reached.outcome.timeout[:, None], features(reached.final_observation), timed_out[window])
        record = worlds.features, choice, Payoff(reached.g, reached.l, reached.reward), reached.outcome
        return (following, timed_out.at[window].set(final), tally + reached.tally), record

    # A world times out at most once in any window of an episode's length, so one slot for each window holds every
    # observation that a reset would lose. That spares the critic a second pass over the whole rollout.
    windows = jnp.arange(length) // batch.horizon
    slots = jnp.zeros((-(-length // batch.horizon), *worlds.features.shape))
    start = worlds, slots, batch.tally.zeros(len(worlds.features))
    (worlds, slots, tally), records = jax.lax.scan(step, start, (windows, jax.random.split(key, length)))
    return worlds, Rollout._make((*records, worlds.features[None], slots, windows)), tally
