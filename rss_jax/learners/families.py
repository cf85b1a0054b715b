"""PPO and SAC, and the eight names that fix the problem and the number of players."""

from jax import Array

from rss_jax.errors import InputError
from rss_jax.learners import ppo, sac
from rss_jax.learners.hyper import Hyper
from rss_jax.learners.model import Learner
from rss_jax.learners.player import Log, TrainState
from rss_jax.learners.policy import PolicyInfo
from rss_jax.tasks.memory import require_memory

_AVOID, _REACH = ("avoid",), ("reach-avoid", "reach-stay")


class PPO(Learner):
    """On-policy. It takes the fields of `PPOSettings`."""

    family = "ppo"

    def _family_iteration(self, state: TrainState, *hypers: Hyper) -> tuple[TrainState, Log, Array]:
        return ppo.iterate(self._batch, self.settings, self._game, self._shield, state, *hypers)

    def _critic(self, state: TrainState, features: Array) -> Array:
        value = state.player.policy.value(features)
        if state.attacker:  # the control's critic averages over opponents, and some of them are harmless
            attacker = state.attacker.policy
            value = value.clip(max=attacker.value(features[:, -attacker.info.networks.features :]))
        return value


class SAC(Learner):
    """Off-policy. It takes the fields of `SACSettings`."""

    family = "sac"

    def _check_sizes(self, info: PolicyInfo) -> None:
        super()._check_sizes(info)
        s, networks = self.settings, info.networks
        if s.buffer_size < (rollout := s.n_steps * self.env.num_envs):
            raise InputError(f"buffer_size ({s.buffer_size:,}) must hold an iteration's {rollout:,} transitions.")
        row = 4 * (2 * networks.features + networks.q_inputs + 5)
        require_memory(s.buffer_size, 2 * row, "transitions of replay")  # saving it takes a copy

    def _with_extra(self, state: TrainState) -> TrainState:
        return state._replace(extra=sac.new_extra(self.env.task, self.settings, state))

    def _family_iteration(self, state: TrainState, *hypers: Hyper) -> tuple[TrainState, Log, Array]:
        return sac.iterate(self._batch, self.settings, self._game, self._shield, state, *hypers)

    def _critic(self, state: TrainState, features: Array) -> Array:
        policy, attacker = state.player.policy, state.attacker.policy if state.attacker else None
        share = self.game_settings.force_end if self.game_settings else 0.0
        return sac.value(policy, attacker, policy.weights.critic, features, share)


LEARNERS: dict[str, type[Learner]] = {"ppo": PPO, "sac": SAC}


class SafetyPPO(PPO):
    """Maximises the lowest g that the future holds. It ignores any target."""

    problems, players = _AVOID, (1,)


class ReachAvoidPPO(PPO):
    """Reaches l >= 0 while g >= 0. Where the recipe or `problem` says "reach-stay", it also stays there."""

    problems, players = _REACH, (1,)


class IsaacsPPO(PPO):
    """As `SafetyPPO`, against attackers."""

    problems, players = _AVOID, (2,)


class GameplayPPO(PPO):
    """As `ReachAvoidPPO`, against attackers."""

    problems, players = _REACH, (2,)


class SafetySAC(SAC):
    """Maximises the lowest g that the future holds. It ignores any target."""

    problems, players = _AVOID, (1,)


class ReachAvoidSAC(SAC):
    """Reaches l >= 0 while g >= 0. Where the recipe or `problem` says "reach-stay", it also stays there."""

    problems, players = _REACH, (1,)


class IsaacsSAC(SAC):
    """As `SafetySAC`, against attackers."""

    problems, players = _AVOID, (2,)


class GameplaySAC(SAC):
    """As `ReachAvoidSAC`, against attackers."""

    problems, players = _REACH, (2,)
