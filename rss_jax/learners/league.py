"""The control's opponents in the two-player game, for both families.

The worlds are dealt out once: first to the attacker that is learning, then to the league's seats, then to scripts.
When a generation ends, its attacker takes the seat of the most harmless member and a new one starts from nothing.
A single attacker would follow the control into one corner of the game, and the control would learn only that corner.
"""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from rss_jax.errors import InputError
from rss_jax.learners.attacks import Attackers, drawn_scripts
from rss_jax.learners.player import Log, Player, TrainState, new_player
from rss_jax.learners.policy import Draw
from rss_jax.learners.rollout import Rollout, Worlds, spawn, staggered
from rss_jax.learners.settings import GameSettings, PPOSettings
from rss_jax.tasks.batch import Batch

_HARM_MEMORY = 0.95  # for each iteration


class League(NamedTuple):
    members: Attackers
    harm: Array  # [members]: failures in an episode's worth of steps, less the mean g, which breaks ties
    admitted: Array  # int32: the generations that have ended


@dataclasses.dataclass(frozen=True)
class Game:
    batch: Batch
    settings: GameSettings
    attacker_settings: PPOSettings
    worlds: int

    def __post_init__(self) -> None:
        if self.settings.league_share and not self._per_seat:
            raise InputError(
                f"A league of {self.settings.league_size} in {self.settings.league_share:.0%} of {self.worlds} worlds "
                "leaves a member with none. Raise num_envs, or lower league_size."
            )

    @property
    def _per_seat(self) -> int:
        return int(self.worlds * self.settings.league_share) // self.settings.league_size

    @property
    def _scripts_from(self) -> int:
        return self.worlds - int(self.worlds * self.settings.scripted_share)

    @property
    def live(self) -> int:
        """The number of worlds that the learning attacker plays."""
        return self._scripts_from - self._per_seat * self.settings.league_size

    def new_league(self, attacker: Player) -> League:
        size = self.settings.league_size
        return League(Attackers.of(*[attacker.policy] * size), jnp.zeros(size), jnp.int32(0))

    def directions(self, state: TrainState, worlds: Worlds, key: Array) -> tuple[Array, Draw]:
        """For every world, and the learning attacker's own draw."""
        assert state.attacker is not None
        assert state.league is not None
        attacker, (own_key, league_key) = state.attacker.policy, jax.random.split(key)
        draw = attacker.draw(worlds.features[: self.live, -attacker.info.networks.features :], own_key)
        seated = jax.tree.map(lambda x: x[self.live : self._scripts_from], worlds)
        rest = jax.tree.map(lambda x: x[self._scripts_from :], worlds)
        parts = [draw.action]
        if self._per_seat:
            parts.append(state.league.members.directions(seated, league_key))
        parts.append(drawn_scripts(rest.episode, draw.action.shape[1]).directions(rest))
        return jnp.concatenate(parts), draw

    def scored(self, league: League, rollout: Rollout) -> tuple[League, Log]:
        failures = (rollout.payoff.g < 0).mean(0) * self.batch.horizon
        log = {"failures_attacker": failures[: self.live].mean(), "generation": league.admitted}
        if self._scripts_from < self.worlds:
            log["failures_scripts"] = failures[self._scripts_from :].mean()
        if self._per_seat:
            seats = slice(self.live, self._scripts_from)
            log["failures_league"] = failures[seats].mean()
            harm = (failures - rollout.payoff.g.mean(0))[seats].reshape(-1, self._per_seat).mean(1)
            league = league._replace(harm=harm + _HARM_MEMORY * (league.harm - harm))
        return league, log

    def renewed(self, state: TrainState, progress: Array, key: Array) -> TrainState:
        """Starts the next generation, if it is due."""
        assert state.league is not None
        due = progress * self.settings.generations >= state.league.admitted + 1
        return jax.lax.cond(due, self._next_generation, lambda state, _: state, state, key)

    def _next_generation(self, state: TrainState, key: Array) -> TrainState:
        league, retiring, worlds = state.league, state.attacker, state.worlds
        assert league is not None
        assert retiring is not None
        player_key, spawn_key, time_key = jax.random.split(key, 3)
        seat = jnp.where(league.admitted < self.settings.league_size, league.admitted, league.harm.argmin())
        members = jax.tree.map(lambda old, new: old.at[seat].set(new), league.members.policies, retiring.policy)
        if self._per_seat:
            # The seat's worlds start again, so that no episode meets two opponents.
            fresh = spawn(self.batch, self._per_seat, spawn_key, worlds.state.level.mean())
            start = self.live + seat * self._per_seat
            worlds = jax.tree.map(
                lambda old, new: jax.lax.dynamic_update_slice_in_dim(old, new, start, 0),
                worlds._replace(memory=()),
                staggered(self.batch, fresh, time_key),
            )._replace(memory=worlds.memory)
        # Only the actor starts from nothing. What the critic knows of the control's weak states still holds.
        successor = new_player(retiring.policy.info, self.attacker_settings, player_key)
        weights = successor.policy.weights._replace(critic=retiring.policy.weights.critic)
        return state._replace(
            worlds=worlds,
            attacker=successor._replace(policy=dataclasses.replace(retiring.policy, weights=weights)),
            league=League(Attackers(members), league.harm.at[seat].set(league.harm.max()), league.admitted + 1),
        )
