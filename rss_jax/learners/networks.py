"""A Gaussian actor and a critic, as separate perceptrons."""

import dataclasses
import math
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from rss_jax.learners.settings import Activation


class Perceptron(nn.Module):
    hidden: tuple[int, ...]
    outputs: int
    activation: Activation
    output_gain: float = 1.0

    @nn.compact
    def __call__(self, x: Array) -> Array:
        for width in self.hidden:
            x = getattr(nn, self.activation)(nn.Dense(width, kernel_init=nn.initializers.orthogonal(math.sqrt(2)))(x))
        return nn.Dense(self.outputs, kernel_init=nn.initializers.orthogonal(self.output_gain))(x)


class Weights(NamedTuple):
    actor: Any
    log_std: Array  # [actions]
    critic: Any


@dataclasses.dataclass(frozen=True)
class Networks:
    """Shapes alone. Both take standardised features: the actor reads the leading ones, and the critic the trailing."""

    features: int
    actor_inputs: int
    critic_inputs: int
    actions: int
    actor_layers: tuple[int, ...]
    critic_layers: tuple[int, ...]
    activation: Activation
    q_inputs: int = 0  # for SAC, the actions of all players: there are then two critics, of state and actions

    @property
    def _actor(self) -> Perceptron:
        return Perceptron(self.actor_layers, self.actions, self.activation, output_gain=0.01)

    @property
    def _critic(self) -> Perceptron:
        return Perceptron(self.critic_layers, 1, self.activation)

    def init(self, key: Array, std: float = 1.0) -> Weights:
        actor_key, critic_key = jax.random.split(key)

        def critic(key: Array) -> Any:
            return self._critic.init(key, jnp.zeros(self.critic_inputs + self.q_inputs))["params"]

        return Weights(
            self._actor.init(actor_key, jnp.zeros(self.actor_inputs))["params"],
            jnp.full(self.actions, math.log(std), jnp.float32),
            tuple(map(critic, jax.random.split(critic_key))) if self.q_inputs else critic(critic_key),
        )

    def mean_action(self, weights: Weights, features: Array) -> Array:
        return jnp.asarray(self._actor.apply({"params": weights.actor}, features[..., : self.actor_inputs]))

    def value(self, weights: Weights, features: Array) -> Array:
        return jnp.asarray(self._critic.apply({"params": weights.critic}, features[..., -self.critic_inputs :]))[..., 0]

    def q_values(self, critics: Any, features: Array, actions: Array) -> Array:
        """[critics, ...]"""
        inputs = jnp.concatenate([features[..., -self.critic_inputs :], actions], -1)
        return jnp.stack([jnp.asarray(self._critic.apply({"params": critic}, inputs))[..., 0] for critic in critics])


def log_probability(noise: Array, log_std: Array) -> Array:
    """Of the action mean + std * noise, without the constant, which cancels in every ratio."""
    return -0.5 * jnp.square(noise).sum(-1) - log_std.sum()
