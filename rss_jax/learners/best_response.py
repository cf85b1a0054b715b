"""Training a new attacker against a frozen controller. It sees the true state, and minimises the lowest g.

An attacker that never wins has little to learn from, and one that always wins stops improving. So most worlds get a
force near the edge, at which most episodes fail. The attacker finds a weakness there, and follows it down to smaller
forces as the edge falls. The other worlds get the force that was asked for.
"""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rss_jax.learners import ppo, rollout
from rss_jax.learners.controller import Controller
from rss_jax.learners.hyper import Hyper
from rss_jax.learners.player import Player, attacker_info, new_player
from rss_jax.learners.policy import Draw, Policy
from rss_jax.learners.settings import GameSettings, Settings
from rss_jax.tasks.batch import Batch

_SETTINGS = GameSettings(dstb_goal="failure", dstb_epochs=1).attacker(Settings(gamma_schedule="off", batch_size=1024))
_DISCOUNTS = 0.98, 0.95, 0.99  # restarts differ in how far they look ahead
_HORIZON = 200  # steps; in long episodes the spawns, where a controller may be weakest, are too rare to learn
_WORLDS, _AT_FORCE = 1024, 256
_SPREAD = 0.75, 1.15  # of the other worlds' forces, about the edge
_FAILING_SHARE, _EDGE_RATE, _EDGE_BOUNDS = 0.7, 0.05, (0.01, 8.0)  # the bounds are factors on the force asked for
_BLOCKS, _MOST_BLOCKS = 4, 20  # to the least number of steps, and in all
_ATTACKER_STREAM = 0xA77A


class _State(NamedTuple):
    player: Player
    worlds: rollout.Worlds
    key: Array
    edge: Array


class Trained(NamedTuple):
    policy: Policy
    steps: int
    edge: float


class BestResponse:
    def __init__(self, controller: Controller, batch: Batch) -> None:
        self._controller, self._batch = controller, batch.shortened(_HORIZON)
        self._start, self._iterate = jax.jit(self._pure_start), jax.jit(self._pure_iteration)

    def train_all(
        self, force: float, steps: int, seed: int, restarts: int, say: Callable[[str], None],
        start_from: Sequence[Policy] = (),
    ) -> list[Trained]:  # fmt: skip
        """Each for at least `steps`, and then on while failures still rise, to five times that."""

        def report(restart: int, steps: int, edge: float) -> None:
            name = f"attacker {restart + 1} of {restarts}"
            say(f"{name}: {steps / 1e6:.1f}M steps, and it wins mostly at a force of {edge:.3g}")

        firsts = zip(range(restarts), itertools.chain(start_from, itertools.repeat(None)), strict=False)
        return [self._train(force, steps, seed, i, first, functools.partial(report, i)) for i, first in firsts]

    def _train(
        self, force: float, steps: int, seed: int, restart: int, first: Policy | None,
        report: Callable[[int, float], None],
    ) -> Trained:  # fmt: skip
        settings = dataclasses.replace(_SETTINGS, gamma=_DISCOUNTS[restart % len(_DISCOUNTS)])
        hyper, each = Hyper.at(settings, 1.0, force=force), settings.n_steps * _WORLDS
        key = np.array([_ATTACKER_STREAM + restart, seed], np.uint32)
        state, done, before = self._start(self._controller, key, hyper.force), 0, (np.inf, 0.0)
        if first:
            state = state._replace(player=state.player._replace(policy=first))
        for block in itertools.count(1):
            records: list[tuple[float, float]] = []
            while not records or done < steps * block / _BLOCKS:
                state, failures = self._iterate(state, self._controller, hyper)
                records.append((float(state.edge), float(failures)))
                done += each
                report(done, records[-1][0])
            edge, failures = np.mean(records, 0)
            rising = edge < 0.98 * before[0] or 1.2 * before[1] + 0.01 < failures < 1
            if block >= _MOST_BLOCKS or (block >= _BLOCKS and not rising):
                break
            before = edge, failures
        return Trained(state.player.policy, done, float(edge))

    def _pure_start(self, controller: Controller, key: Array, force: Array) -> _State:
        batch, (player_key, spawn_key, time_key, key) = self._batch, jax.random.split(key, 4)
        worlds = rollout.staggered(batch, controller.seated(rollout.spawn(batch, _WORLDS, spawn_key)), time_key)
        return _State(new_player(attacker_info(batch.task, _SETTINGS), _SETTINGS, player_key), worlds, key, force)

    def _pure_iteration(self, state: _State, controller: Controller, hyper: Hyper) -> tuple[_State, Array]:
        """Also returns the failures at the force asked for, in an episode's worth of steps."""
        task, policy = self._batch.task, state.player.policy
        key, rollout_key, update_key = jax.random.split(state.key, 3)
        near_edge = state.edge * jnp.linspace(*_SPREAD, _WORLDS - _AT_FORCE)
        forces, size = jnp.append(jnp.full(_AT_FORCE, hyper.force), near_edge), policy.info.networks.features

        def choose(worlds: rollout.Worlds, key: Array) -> tuple[rollout.Move, Draw]:
            (action, memory), draw = controller.step(worlds, task), policy.draw(worlds.features[:, -size:], key)
            return rollout.Move(action, draw.action, forces, memory), draw

        worlds, played, _ = rollout.collect(self._batch, choose, state.worlds, rollout_key, _SETTINGS.n_steps, 1.0)
        player, _ = ppo.learn_from(
            state.player, played.part(_WORLDS, size), played.choices, _SETTINGS, hyper, update_key, sign=-1
        )
        ended, failed = played.outcome.done, played.outcome.done & played.outcome.failure
        too_few = (_FAILING_SHARE * ended - failed)[:, _AT_FORCE:].sum() / jnp.maximum(ended[:, _AT_FORCE:].sum(), 1)
        edge = jnp.clip(state.edge * jnp.exp(_EDGE_RATE * too_few), *(hyper.force * bound for bound in _EDGE_BOUNDS))
        return _State(player, worlds, key, edge), failed[:, :_AT_FORCE].mean() * self._batch.horizon
