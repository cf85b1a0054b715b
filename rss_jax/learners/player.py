"""A policy that is learning, and the state of a whole training."""

import dataclasses
from typing import TYPE_CHECKING, Any, NamedTuple

import jax.numpy as jnp
import optax
from jax import Array

from rss_jax.learners.hyper import Hyper
from rss_jax.learners.networks import Networks, Weights
from rss_jax.learners.policy import Policy, PolicyInfo, layout, new_policy
from rss_jax.learners.rollout import Worlds
from rss_jax.learners.settings import Settings
from rss_jax.tasks.task import Task

if TYPE_CHECKING:
    from rss_jax.learners.league import League

_ADAM = optax.scale_by_adam(eps=1e-5)

Log = dict[str, Array]


class Player(NamedTuple):
    policy: Policy
    optimizer: optax.OptState
    learning_rate: Array

    def stepped(self, gradient: Weights, hyper: Hyper, allowed: Array | bool = True) -> Player:
        """One step of Adam, unless it is not allowed or the gradient is not finite."""
        # Each network has its own limit, so that a critic's large error does not shrink the actor's step.
        clip = optax.clip_by_global_norm(hyper.max_grad_norm)
        parts = (gradient.actor, gradient.log_std), gradient.critic
        (actor, log_std), critic = (clip.update(part, optax.EmptyState())[0] for part in parts)
        direction, optimizer = _ADAM.update(Weights(actor, log_std, critic), self.optimizer)
        weights = optax.tree.add_scale(self.policy.weights, -self.learning_rate * hyper.lr_factor, direction)
        weights = weights._replace(log_std=jnp.clip(weights.log_std, jnp.log(hyper.min_std), jnp.log(hyper.max_std)))
        sound = allowed & jnp.isfinite(optax.tree.norm(gradient))
        weights, optimizer = optax.tree.where(sound, (weights, optimizer), (self.policy.weights, self.optimizer))
        return Player(dataclasses.replace(self.policy, weights=weights), optimizer, self.learning_rate)

    def log(self, hyper: Hyper) -> Log:
        return {
            "learning_rate": self.learning_rate * hyper.lr_factor,
            "std": jnp.exp(self.policy.weights.log_std).mean(),
        }


class TrainState(NamedTuple):
    player: Player
    worlds: Worlds
    key: Array  # uint32[2]
    attacker: Player | None = None
    league: League | None = None
    extra: Any = None  # the family's own


def new_player(info: PolicyInfo, settings: Settings, key: Array) -> Player:
    policy = new_policy(info, key, min(max(settings.init_std, settings.min_std), settings.max_std))
    return Player(policy, _ADAM.init(policy.weights), jnp.float32(settings.learning_rate))


def control_info(task: Task, settings: Settings, q_inputs: int = 0) -> PolicyInfo:
    s, seen, privileged = settings, sum(task.observation_layout.values()), sum(task.term_sizes.values())
    networks = Networks(
        seen + privileged, seen, privileged, task.action_size, s.net, s.critic_net or s.net, s.activation, q_inputs
    )
    return PolicyInfo(networks, str(s.problem), layout(task), squashed=q_inputs > 0)


def attacker_info(task: Task, settings: Settings, squashed: bool = False) -> PolicyInfo:
    """An attacker sees the privileged observation. SAC's has no use for its critic, which is then a single layer."""
    s, size = settings, sum(task.term_sizes.values())
    networks = Networks(size, size, size, task.system.disturbance_size, s.net, () if squashed else s.net, s.activation)
    return PolicyInfo(networks, str(s.problem), tuple(task.term_sizes.items()), squashed)
