"""A learner as users hold it: an object that owns a train state, and returns to the host after each iteration."""

import abc
import dataclasses
import functools
import os
import pathlib
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from rss_jax import storage
from rss_jax.errors import InputError, unknown
from rss_jax.kernels.backups import Payoff, backup
from rss_jax.learners import rollout
from rss_jax.learners.hyper import Hyper
from rss_jax.learners.league import Game
from rss_jax.learners.player import Log, TrainState, attacker_info, control_info, new_player
from rss_jax.learners.policy import Policy, PolicyInfo
from rss_jax.learners.recipe import TYPES, Family, Variant
from rss_jax.learners.settings import canonical
from rss_jax.settings import Positive, Seed, Steps, convert
from rss_jax.tasks.env import TensorEnv
from rss_jax.tasks.memory import require_memory
from rss_jax.tasks.task import State, Task

Record = dict[str, float]


def _problems(task: Task) -> list[str]:
    """What can be learnt on a task, its default first."""
    return ["reward"] * bool(task.spec.reward_fn) + ["reach-avoid", "reach-stay"] * task.has_target + ["avoid"]


class Learner(abc.ABC):
    """Learns any problem that the task defines, against an attacker if the environment has an adversary.

    Args:
        policy: "MlpPolicy", the only kind.
        env: from `make_tensor`. It gives the task, the back end and the number of worlds, and is not stepped itself.
        seed: by default the environment's.
        shield: filters every action, so that the learner explores without failing.
        **settings: the fields of the family's settings and of `GameSettings`. They override the task's recipe.
    """

    family: ClassVar[Family]
    problems: ClassVar[tuple[str, ...]] = "reward", "reach-avoid", "reach-stay", "avoid"
    players: ClassVar[tuple[int, ...]] = 1, 2

    def __init__(
        self, policy: str, env: TensorEnv, *, seed: int | None = None, shield: rollout.Guard | None = None,
        **settings: Any,
    ) -> None:  # fmt: skip
        if policy != "MlpPolicy":
            raise unknown("policy", policy, ["MlpPolicy"])
        task = env.task
        if 1 + env.adversary not in self.players:
            players = "one player" if env.adversary else "two players"
            raise InputError(
                f"{type(self).__name__} has {players}. Make the environment with adversary={not env.adversary}."
            )
        if settings.pop("ctrl_action_dim", task.action_size) != task.action_size:
            raise InputError(f"ctrl_action_dim must be {task.action_size} for {task.spec.task_id}, or be left out.")
        self.env, self.seed = env, env.seed if seed is None else convert("seed", seed, Seed)
        if shield and not shield.judges_actions:
            raise InputError("A rollout shield judges one fixed controller, so a learner cannot train through it.")
        self._shield = shield
        self.num_timesteps = self._frozen_until = self._samples_drawn = 0
        self.settings: Any
        self.settings, self.game_settings = self._resolve(canonical(settings))
        self._batch = env.batch.shortened(self.settings.horizon, self.settings.long_share)
        self._game = self.game_settings and Game(
            self._batch, self.game_settings, self.game_settings.attacker(self.settings), env.num_envs
        )
        self._info = control_info(task, self.settings, env.action_size if self.family == "sac" else 0)
        self._check_sizes(self._info)
        self._iterate = jax.jit(self._pure_iteration, donate_argnames="extra")

    def _resolve(self, given: dict[str, Any]) -> tuple[Any, Any]:
        task, variant = self.env.task, Variant(self.family, self.env.adversary)
        recipe = {name: value for name, value in variant.recipe(task.spec).items() if name in TYPES}
        if recipe.get("problem") not in self.problems:
            recipe.pop("problem", None)
        settings, game = variant.settings(recipe | given)
        default = next((p for p in _problems(task) if p in self.problems), self.problems[0])
        problem = settings.problem or default
        if problem not in self.problems:
            raise InputError(f"{type(self).__name__} solves {' and '.join(self.problems)} problems, not {problem}.")
        if problem not in _problems(task):
            lacking = "dense reward" if problem == "reward" else "target, and no constant l can stand in for one"
            raise InputError(
                f"A {problem} learner cannot train on {task.spec.task_id}, which has no {lacking}. "
                f"Its problems are: {', '.join(_problems(task))}."
            )
        return dataclasses.replace(settings, problem=problem), game  # type: ignore[arg-type]

    def _check_sizes(self, info: PolicyInfo) -> None:
        s, worlds, networks = self.settings, self.env.num_envs, info.networks
        steps = 4 * s.n_steps * (3 * networks.features + 2 * self.env.action_size + 16) * (1 + self.env.adversary)
        units = sum(networks.actor_layers + networks.critic_layers)
        activations = int(16 * units * max(1, min(s.batch_size / worlds, s.n_steps)))
        require_memory(worlds, self.env.batch.bytes_per_world + steps + activations, f"worlds of {s.n_steps} steps")

    @abc.abstractmethod
    def _family_iteration(self, state: TrainState, *hypers: Hyper) -> tuple[TrainState, Log, Array]: ...

    @abc.abstractmethod
    def _critic(self, state: TrainState, features: Array) -> Array:
        """The value of the step that follows these features."""

    def _with_extra(self, state: TrainState) -> TrainState:
        return state

    def _new_state(self, key: Array) -> TrainState:
        batch, game = self._batch, self._game
        player_key, attacker_key, spawn_key, time_key, key = jax.random.split(key, 5)
        worlds = rollout.spawn(batch, self.env.num_envs, spawn_key, 0.0 if batch.task.spec.curriculum else 1.0)
        if self._shield:
            worlds = worlds._replace(memory=rollout.Guarded.new(self._shield, worlds.observation(batch.task)))
        player = new_player(self._info, self.settings, player_key)
        state = TrainState(player, rollout.staggered(batch, worlds, time_key), key)
        if game:
            info = attacker_info(batch.task, game.attacker_settings, self._info.squashed)
            attacker = new_player(info, game.attacker_settings, attacker_key)
            state = state._replace(attacker=attacker, league=game.new_league(attacker))
        return self._with_extra(state)

    def _pure_iteration(self, state: TrainState, extra: Any, hypers: tuple[Hyper, Hyper]) -> tuple[Any, Log, Array]:
        """`extra` comes apart because it is donated: a replay is too large to copy, and users may hold the rest."""
        state, hyper = state._replace(extra=extra), hypers[0]
        if self._game:
            state = self._game.renewed(state, hyper.progress, jax.random.fold_in(state.key, 2**31))
        state, log, tally = self._family_iteration(state, *hypers)
        if self._shield:
            log["intervention_rate"] = state.worlds.memory.intervened.mean()
        return state, log | {"gamma": hyper.gamma} | ({"force": hyper.force} if self._game else {}), tally.sum(0)

    def _hypers(self, progress: float) -> tuple[Hyper, Hyper]:
        game = self._game
        force = game.settings.force_at(progress) * self.env.task.system.force_max if game else 0.0
        hyper = Hyper.at(self.settings, progress, self.num_timesteps < self._frozen_until, force)
        return hyper, Hyper.at(game.attacker_settings, progress) if game else hyper

    @functools.cached_property
    def state(self) -> TrainState:
        return jax.jit(self._new_state)(jax.random.PRNGKey(self.seed))

    @property
    def policy(self) -> Policy:
        return self.state.player.policy

    @property
    def attacker(self) -> Policy | None:
        """The one that is learning now. Surviving it says next to nothing about robustness."""
        return self.state.attacker.policy if self.state.attacker else None

    def iterations(self, total_timesteps: int) -> Iterator[Record]:
        """Trains until `num_timesteps` reaches the total, which is also the span of every schedule.

        Yields each iteration's statistics. The model is consistent, and can be saved, whenever it has yielded.
        """
        while self.num_timesteps < total_timesteps:
            hypers = self._hypers(self.num_timesteps / total_timesteps)
            self.state, log, tally = self._iterate(self.state._replace(extra=None), self.state.extra, hypers)
            self.num_timesteps += self.settings.n_steps * self.env.num_envs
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

    def value(self, states: State) -> Array:
        """The learnt value of a batch of states. It is an estimate, and no certificate.

        The critic values the step that follows a state, so the state's own margins are backed up onto it here.
        """
        task = self.env.task

        @jax.jit
        def compute(own: TrainState, states: State) -> Array:
            features = jax.vmap(lambda s: jnp.append(task.observe(s), task.observe_privileged(s)))(states)
            ahead, problem = self._critic(own, features), self.settings.problem
            return ahead if problem == "reward" else backup(problem, Payoff(*jax.vmap(task.margins)(states)), ahead, 1)

        return compute(self.state._replace(extra=None), states)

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
        player = player._replace(policy=Policy(weights, source.normalizer, self._info))
        self.state = jax.jit(self._with_extra)(self.state._replace(player=player, extra=None))
        self._frozen_until = self.num_timesteps + s.norm_freeze_steps
        return self

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes all that training needs to go on exactly: weights, optimiser, statistics, keys and worlds."""
        header = {
            "task": self.env.task.spec.task_id, "family": self.family, "seed": self.seed,
            "settings": vars(self.settings) | (vars(self.game_settings) if self.game_settings else {}),
            "steps": self.num_timesteps, "frozen_until": self._frozen_until, "shielded": bool(self._shield),
        }  # fmt: skip
        storage.write_arrays(pathlib.Path(path), "checkpoint", header, self.state)

    @classmethod
    def load(cls, path: str | os.PathLike[str], env: TensorEnv, shield: rollout.Guard | None = None) -> Self:
        """The model that `save` wrote. It needs the same task, number of worlds and shield."""
        path = pathlib.Path(path)
        header, arrays = storage.read_arrays(path, "checkpoint")
        theirs, ours = f"{header['family']} on {header['task']}", f"{cls.family} on {env.task.spec.task_id}"
        if theirs != ours:
            raise InputError(f"{path} was trained with {theirs}, not with {ours}.")
        if header["shielded"] != bool(shield):
            raise InputError(f"{path} was trained {'without' if shield else 'through'} a shield, and must go on so.")
        model = cls("MlpPolicy", env, seed=header["seed"], shield=shield, **header["settings"])
        model.state = storage.fill_tree(jax.eval_shape(model._new_state, jax.random.PRNGKey(0)), arrays, path)
        model.num_timesteps, model._frozen_until = header["steps"], header["frozen_until"]
        return model
