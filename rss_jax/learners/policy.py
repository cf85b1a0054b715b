"""A trained policy: all that is needed to act, and its file."""

import dataclasses
import functools
import pathlib
from typing import NamedTuple

import jax
import jax.numpy as jnp
import msgspec
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from rss_jax import storage
from rss_jax.errors import InputError
from rss_jax.learners.networks import Networks, Weights, log_probability
from rss_jax.learners.normalizer import Normalizer
from rss_jax.tasks.task import Task

_STATISTICS_STRIDE = 4  # consecutive steps are too alike to tell the normaliser more


class Draw(NamedTuple):
    action: Array
    log_probability: Array  # up to a constant


@dataclasses.dataclass(frozen=True)
class PolicyInfo:
    networks: Networks
    problem: str  # what the critic estimates
    terms: tuple[tuple[str, int], ...]  # the name and size of each part of the actor's observation, in order
    squashed: bool = False  # the action is the tanh of the Gaussian, as in SAC


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Policy:
    """A pytree, so it may be an argument of a compiled function."""

    weights: Weights
    normalizer: Normalizer
    info: PolicyInfo = dataclasses.field(metadata={"static": True})

    @jax.jit
    def __call__(self, observation: ArrayLike, key: Array | None = None) -> Array:
        """The action for raw observations [..., size]: the mean or, given a key, a sample. It lies in [-1, 1]."""
        networks = self.info.networks
        if np.shape(observation)[-1:] != (networks.actor_inputs,):
            raise InputError(
                f"An observation has {networks.actor_inputs} numbers; this has shape {np.shape(observation)}."
            )
        return jnp.clip(self.draw(jnp.asarray(observation), key).action, -1.0, 1.0)

    def draw(self, features: Array, key: Array | None) -> Draw:
        """As a call, but before any clipping, and from raw features of which the leading ones are the observation."""
        networks, log_std = self.info.networks, self.weights.log_std
        mean = networks.mean_action(self.weights, self.normalizer(features[..., : networks.actor_inputs]))
        noise = jnp.zeros_like(mean) if key is None else jax.random.normal(key, mean.shape)
        action, density = mean + jnp.exp(log_std) * noise, log_probability(noise, log_std)
        if self.info.squashed:
            log_slope = 2 * (np.log(2) - action - jax.nn.softplus(-2 * action))  # of tanh, and finite far out
            return Draw(jnp.tanh(action), density - log_slope.sum(-1))
        return Draw(action, density)

    def value(self, features: Array) -> Array:
        """PPO's critic, on raw features."""
        return self.info.networks.value(self.weights, self.normalizer(features))

    def with_statistics_of(self, features: Array, enabled: Array) -> Policy:
        """After the normaliser has seen raw features [steps, worlds, size]."""
        samples = features[::_STATISTICS_STRIDE].reshape(-1, features.shape[-1])
        return dataclasses.replace(self, normalizer=self.normalizer.updated(samples, enabled > 0))

    def check_fits(self, task: Task) -> None:
        ours, theirs = (self.info.terms, self.info.networks.actions), (layout(task), task.action_size)
        if ours != theirs:
            describe = "{1} actions and observes {0}".format
            raise InputError(f"The policy has {describe(*ours)}, but {task.spec.task_id} has {describe(*theirs)}.")

    def save(self, path: pathlib.Path) -> None:
        storage.write_arrays(path, "policy", {"info": dataclasses.asdict(self.info)}, self)

    @staticmethod
    def load(path: pathlib.Path) -> Policy:
        header, arrays = storage.read_arrays(path, "policy")
        try:
            info = msgspec.convert(header.get("info"), PolicyInfo)
        except msgspec.ValidationError as error:
            raise InputError(f"The policy {path} is damaged: {error}.") from None
        return storage.fill_tree(jax.eval_shape(functools.partial(new_policy, info), jax.random.key(0)), arrays, path)


def layout(task: Task) -> tuple[tuple[str, int], ...]:
    return tuple(task.observation_layout.items())


def new_policy(info: PolicyInfo, key: Array, std: float = 1.0) -> Policy:
    return Policy(info.networks.init(key, std), Normalizer.identity(info.networks.features), info)
