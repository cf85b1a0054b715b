"""The learners as users hold them: objects that own a train state, and return to the host after each iteration."""

import dataclasses
import functools
import os
import pathlib
from collections.abc import Callable, Iterator
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from rss_jax import storage
from rss_jax.errors import InputError, unknown
from rss_jax.learners import ppo
from rss_jax.learners.hyper import Hyper
from rss_jax.learners.networks import Networks
from rss_jax.learners.policy import Policy, PolicyInfo, layout
from rss_jax.learners.settings import PPOSettings, canonical
from rss_jax.settings import Positive, Seed, Steps, annotations, build, convert
from rss_jax.tasks.env import TensorEnv
from rss_jax.tasks.memory import require_memory
from rss_jax.tasks.task import Task

Record = dict[str, float]


def _problems(task: Task) -> list[str]:
    """What can be learnt on a task, its default first."""
    return ["reward"] * bool(task.spec.reward_fn) + ["reach-avoid", "reach-stay"] * task.has_target + ["avoid"]


class PPO:
    """One-player PPO, for any problem that the task defines.

    Args:
        policy: "MlpPolicy", the only kind.
        env: from `make_tensor`. It gives the task, the back end and the number of worlds, and is not stepped itself.
        seed: by default the environment's.
        **settings: the fields of `PPOSettings`, which override the task's recipe.
    """

    problems: tuple[str, ...] = ("reward", "reach-avoid", "reach-stay", "avoid")

    def __init__(self, policy: str, env: TensorEnv, *, seed: int | None = None, **settings: Any) -> None:
        if policy != "MlpPolicy":
            raise unknown("policy", policy, ["MlpPolicy"])
        if env.adversary:
            raise InputError(f"{type(self).__name__} has one player. Make the environment without an adversary.")
        self.env, self.seed = env, env.seed if seed is None else convert("seed", seed, Seed)
        self.settings = self._resolve(env.task, canonical(settings))
        self.num_timesteps = self._frozen_until = self._samples_drawn = 0
        task, s = env.task, self.settings
        seen, privileged = env.observation_size, sum(task.term_sizes.values())
        networks = Networks(
            seen + privileged,
            seen,
            privileged,
            task.action_size,
            s.net,
            s.critic_net or s.net,
            s.activation,
        )
        self._info = PolicyInfo(networks, str(s.problem), layout(task))
        self._require_memory(networks)
        self._iterate = jax.jit(functools.partial(ppo.iterate, env.batch, s))

    @classmethod
    def _resolve(cls, task: Task, given: dict[str, Any]) -> PPOSettings:
        recipe = {
            name: value for name, value in canonical(task.spec.recipe).items() if name in annotations(PPOSettings)
        }
        if recipe.get("problem") not in cls.problems:
            recipe.pop("problem", None)
        settings = build(PPOSettings, recipe | given, "setting of PPO")
        default = next((p for p in _problems(task) if p in cls.problems), cls.problems[0])
        problem = settings.problem or default
        if problem not in cls.problems:
            raise InputError(f"{cls.__name__} solves {' and '.join(cls.problems)} problems, not {problem}.")
        if problem not in _problems(task):
            lacking = "dense reward" if problem == "reward" else "target, and no constant l can stand in for one"
            raise InputError(
                f"A {problem} learner cannot train on {task.spec.task_id}, which has no {lacking}. "
                f"Its problems are: {', '.join(_problems(task))}."
            )
        return dataclasses.replace(settings, problem=problem)  # type: ignore[arg-type]

    def _require_memory(self, networks: Networks) -> None:
        s, worlds = self.settings, self.env.num_envs
        rollout = 4 * s.n_steps * (3 * networks.features + 2 * networks.actions + 16)
        activations = (
            16 * sum(networks.actor_layers + networks.critic_layers) * max(1, min(s.batch_size / worlds, s.n_steps))
        )
        require_memory(
            worlds, self.env.batch.bytes_per_world + rollout + int(activations), f"worlds of {s.n_steps} steps"
        )

    def _new_state(self, key: Array) -> ppo.TrainState:
        player_key, worlds_key, key = jax.random.split(key, 3)
        worlds = ppo.new_worlds(self.env.batch, self.env.num_envs, worlds_key)
        return ppo.TrainState(ppo.new_player(self._info, self.settings, player_key), worlds, key)

    @functools.cached_property
    def state(self) -> ppo.TrainState:
        return jax.jit(self._new_state)(jax.random.PRNGKey(self.seed))

    @property
    def policy(self) -> Policy:
        return self.state.player.policy

    def iterations(self, total_timesteps: int) -> Iterator[Record]:
        """Trains until `num_timesteps` reaches the total, which is also the span of every schedule.

        Yields each iteration's statistics. The model is consistent, and can be saved, whenever it has yielded.
        """
        while self.num_timesteps < total_timesteps:
            hyper = Hyper.at(
                self.settings, self.num_timesteps / total_timesteps, self.num_timesteps < self._frozen_until
            )
            state, log, tally = jax.block_until_ready(self._iterate(self.state, hyper))
            self.state, self.num_timesteps = state, self.num_timesteps + self.settings.n_steps * self.env.num_envs
            yield {
                "steps": self.num_timesteps,
                **{f"rollout/{name}": value for name, value in self.env.batch.tally.summary(tally).items()},
                **{f"train/{name}": float(value) for name, value in log.items()},
            }

    def learn(self, total_timesteps: float, callback: Callable[[Record], bool | None] | None = None) -> Self:
        """Trains for this many more steps, rounded up to whole rollouts, or until the callback returns False."""
        for record in self.iterations(self.num_timesteps + convert("total_timesteps", total_timesteps, Steps)):
            if callback and callback(record) is False:
                break
        return self

    def predict(self, observation: ArrayLike, deterministic: bool = True) -> tuple[Array, None]:
        """The actions, and None in place of a recurrent state, as Stable-Baselines3 returns them."""
        self._samples_drawn += not deterministic
        key = None if deterministic else jax.random.fold_in(self.state.key, self._samples_drawn)
        return self.policy(np.asarray(observation) if isinstance(observation, list) else observation, key), None

    def warm_start(self, source: Policy, std: float | None = None) -> Self:
        """Starts from another policy's weights and statistics. Schedules and the optimiser start afresh.

        The critic is kept unless only one of the two estimates a dense reward. `std` resets the exploration noise.
        """
        source.check_fits(self.env.task)
        if source.info.networks != self._info.networks:
            raise InputError(
                f"A warm start needs equal networks: it has {source.info.networks}, not {self._info.networks}."
            )
        s, weights, player = self.settings, source.weights, self.state.player
        if (source.info.problem == "reward") != (s.problem == "reward"):
            weights = weights._replace(critic=player.policy.weights.critic)
        log_std = (
            weights.log_std if std is None else jnp.full_like(weights.log_std, np.log(convert("std", std, Positive)))
        )
        weights = weights._replace(log_std=jnp.clip(log_std, np.log(s.min_std), np.log(s.max_std)))
        self.state = self.state._replace(player=player._replace(policy=Policy(weights, source.normalizer, self._info)))
        self._frozen_until = self.num_timesteps + s.norm_freeze_steps
        return self

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes all that training needs to go on exactly: weights, optimiser, statistics, keys and worlds."""
        header = {
            "task": self.env.task.spec.task_id, "settings": vars(self.settings), "seed": self.seed,
            "steps": self.num_timesteps, "frozen_until": self._frozen_until,
        }  # fmt: skip
        storage.write_arrays(pathlib.Path(path), "checkpoint", header, self.state)

    @classmethod
    def load(cls, path: str | os.PathLike[str], env: TensorEnv) -> Self:
        """The model that `save` wrote. The environment must have the same task and number of worlds."""
        path = pathlib.Path(path)
        header, arrays = storage.read_arrays(path, "checkpoint")
        if header["task"] != env.task.spec.task_id:
            raise InputError(f"{path} was trained on {header['task']}, not on {env.task.spec.task_id}.")
        model = cls("MlpPolicy", env, seed=header["seed"], **header["settings"])
        model.state = storage.fill_tree(jax.eval_shape(model._new_state, jax.random.PRNGKey(0)), arrays, path)
        model.num_timesteps, model._frozen_until = header["steps"], header["frozen_until"]
        return model


class SafetyPPO(PPO):
    """Maximises the lowest g that the future holds. It ignores any target."""

    problems = ("avoid",)


class ReachAvoidPPO(PPO):
    """Reaches l >= 0 while g >= 0. Where the task's recipe or `problem` says "reach-stay", it also stays there."""

    problems = ("reach-avoid", "reach-stay")
