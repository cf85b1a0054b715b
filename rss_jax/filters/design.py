"""A shield of one of the five kinds for a trained fallback: all that it needs but its threshold."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax.tree_util import Partial
from jax.typing import ArrayLike

from rss_jax.filters import presets
from rss_jax.filters.actors import Viewer
from rss_jax.filters.critic import AMPLE_MARGIN, Critic, fit_critic
from rss_jax.filters.imagination import Model
from rss_jax.filters.settings import CRITIC_KINDS, ROLLOUT_KINDS, SIMULATING_KINDS, ShieldSettings
from rss_jax.filters.shield import Actor, Shield
from rss_jax.filters.turns import taking_turns
from rss_jax.learners.attacks import Attackers
from rss_jax.learners.best_response import BestResponse
from rss_jax.learners.controller import Controller
from rss_jax.learners.policy import Policy
from rss_jax.learners.red_team import RedTeam
from rss_jax.tasks.batch import Batch
from rss_jax.tasks.env import TensorEnv
from rss_jax.tasks.margins import Margins
from rss_jax.tasks.memory import require_memory
from rss_jax.tasks.task import Task

_ATTACKERS = 2
_DEAR_RED_TEAM = {"restarts": _ATTACKERS, "steps": 1e6, "screening": 100}  # a step of such a shield costs dozens
_CHEAPER = 10  # than rcbf is a value shield with the same critic

Say = Callable[[str], None]


@dataclasses.dataclass(frozen=True)
class Design:
    kind: str
    settings: ShieldSettings
    world: Task
    fallback: Viewer
    margins: Margins  # of the fallback's own task
    nominal: Actor
    critic: Critic | None = None
    attackers: tuple[Policy, ...] = ()  # those that it expects

    def learnt(self, force: float, seed: int = 0, say: Say = lambda _: None) -> Design:
        """With its attackers trained and its critic fitted. `force` is that of the attack which it will meet."""
        s, batch = self.settings, Batch(self.world)
        if s.expected_force is not None:
            force = s.expected_force
        elif self.kind == "gameplay":
            force = force or self.world.system.force_max
        design = dataclasses.replace(self, settings=dataclasses.replace(s, expected_force=force))
        if force:
            self.world.require_adversary()
            driver = Controller.of(taking_turns(self.fallback, self.nominal, wildness=0.0), self.world)
            trained = BestResponse(driver, batch).train_all(force, s.attacker_steps, seed + 1, _ATTACKERS, say)
            design = dataclasses.replace(design, attackers=tuple(each.policy for each in trained))
        if self.kind not in CRITIC_KINDS:
            return design
        critic = fit_critic(
            batch, self.fallback, self.nominal, design._team, force, s.fit_steps, seed,
            lambda steps: say(f"fitting the critic: {steps / 1e6:.1f}M of {s.fit_steps / 1e6:.1f}M steps"),
        )  # fmt: skip
        return dataclasses.replace(design, critic=critic)

    @property
    def thresholds(self) -> tuple[float, float]:
        """From one that refuses next to nothing to one that refuses all."""
        clamp = max(self.margins.clamp, self.world.spec.margin_fn.clamp)
        return -clamp, 2 * AMPLE_MARGIN if self.kind in CRITIC_KINDS else clamp + 1

    @property
    def default_threshold(self) -> float:
        """A critic is an average, which a small chance of failure lowers only a little. A rollout is a worst case."""
        return AMPLE_MARGIN - 0.05 if self.kind in CRITIC_KINDS else 0.0

    @property
    def _team(self) -> Attackers | None:
        return Attackers.of(*self.attackers) if self.attackers and self.kind != "rollout" else None

    def shield(self, threshold: ArrayLike) -> Shield:
        s, fallback, threshold = self.settings, self.fallback, jnp.asarray(threshold, jnp.float32)
        model = Model.of(self.world, self.margins, self._team, s.expected_force)
        if self.kind in ROLLOUT_KINDS:
            sizes = {"horizon": s.horizon, "delay": s.delay, "futures": s.futures}
            return presets.RolloutShield(fallback, model, self.nominal, threshold, **sizes)
        assert self.critic is not None
        if self.kind == "value":
            return presets.ValueShield(fallback, self.critic, threshold, hysteresis=s.hysteresis, latch=s.latch)
        if self.kind == "qcbf":
            return presets.QCBFFilter(fallback, self.critic, threshold, kappa=s.kappa)
        return presets.RCBFFilter(fallback, model, Partial(Critic.value, self.critic), threshold, kappa=s.kappa)

    def closed_loop(self, threshold: ArrayLike) -> Controller:
        return self.shield(threshold).around(self.nominal, self.world)

    def require_room(self, env: TensorEnv) -> None:
        copies = {"rcbf": 1 + env.task.action_size} | dict.fromkeys(ROLLOUT_KINDS, self.settings.futures)
        require_memory(env.num_envs * copies.get(self.kind, 1), 4 * env.batch.bytes_per_world, "imagined worlds")

    def red_team(self, threshold: float, env: TensorEnv, force: float, **options: Any) -> RedTeam:
        """Against the whole closed loop. Where that is too dear, it fine-tunes attackers that were cheap to train."""
        if self.kind in SIMULATING_KINDS:
            start_from, options = self.attackers, _DEAR_RED_TEAM | options
            if self.kind in CRITIC_KINDS:  # the critic has met those that it expects, so they know none of its errors
                cheap = options | {"steps": _CHEAPER * options["steps"]}
                team = dataclasses.replace(self, kind="value").red_team(threshold, env, force, **cheap)
                start_from = tuple(each.policy for each in team.attackers)
            options["start_from"] = start_from
        return RedTeam(self.closed_loop(threshold), env, force, **options)
