"""A finished or interrupted run, opened for use."""

import dataclasses
import functools
import json
import pathlib
from typing import Any

from rss_jax import storage
from rss_jax.errors import InputError
from rss_jax.learners.attacks import Attack, Attackers, random_script
from rss_jax.learners.evaluation import Scores, evaluate
from rss_jax.learners.policy import Policy
from rss_jax.learners.red_team import RedTeam
from rss_jax.runs import report
from rss_jax.runs.config import FORMAT_VERSION, AttackKind, Config, resolve
from rss_jax.runs.directory import RunDirectory
from rss_jax.runs.recipes import read_recipe
from rss_jax.settings import NonNegative, Positive, convert
from rss_jax.tasks.env import TensorEnv
from rss_jax.tasks.registry import make
from rss_jax.tasks.task import Task


@dataclasses.dataclass(frozen=True)
class Run:
    """`run.policy(observation)` is the action, for one world or many, and works under `jax.jit`."""

    directory: RunDirectory
    config: Config
    policy: Policy

    @functools.cached_property
    def task(self) -> Task:
        """The task as it was trained."""
        return make(self.config.run.task, **self.config.run.env_overrides)

    def evaluate(
        self, episodes: int = 1000, backend: str = "auto", seed: int = 0, env_overrides: dict[str, Any] | None = None,
        attack: AttackKind = "none", force: float | None = None, **red_team: Any,
    ) -> Scores:  # fmt: skip
        """Outcomes with intervals.

        Args:
            env_overrides: change the task's settings.
            attack: only "fresh", the red team, measures robustness.
            force: of the attack; by default the task's `force_max`.
            **red_team: further arguments of `RedTeam`.
        """
        task = make(self.config.run.task, **self.config.run.env_overrides | (env_overrides or {}))
        env = TensorEnv(task, episodes, backend, seed)
        force = attack_force(task, attack, force, red_team)
        if attack == "fresh":
            return conditions(env, attack) | RedTeam(self.policy, env, force, **red_team).report()
        if attack == "none":
            return score(self.policy, env)
        return conditions(env, attack) | {"force": force} | evaluate(self.policy, env, self._attack(attack), force)

    def _attack(self, kind: AttackKind) -> Attack:
        if kind == "random":
            return random_script(self.task.system.disturbance_size)
        if not self.config.run.adversary:
            raise InputError("This run had one player, so it has no trained attacker. Use --attack fresh.")
        return Attackers.of(Policy.load(self.directory.attacker))


def attack_force(task: Task, attack: AttackKind, force: float | None, red_team: dict[str, Any]) -> float:
    """The force of an attack, once its options have been checked."""
    convert("attack", attack, AttackKind)
    if (red_team and attack != "fresh") or (attack == "none" and force is not None):
        raise InputError(f"{next(iter(red_team), 'force')} has no meaning when the attack is {attack}.")
    if attack == "none":
        return 0.0
    task.require_adversary()
    return convert(
        "force", task.system.force_max if force is None else force, Positive if attack == "fresh" else NonNegative
    )


def conditions(env: TensorEnv, attack: AttackKind) -> Scores:
    return {
        "version": FORMAT_VERSION, "task": env.task.spec.task_id, "env_overrides": env.task.overrides,
        "backend": env.batch.backend, "seed": env.seed, "attack": attack,
    }  # fmt: skip


def score(policy: Policy, env: TensorEnv) -> Scores:
    """The contents of evaluation.json: the scores with no attack, and the conditions under which they hold."""
    return conditions(env, "none") | evaluate(policy, env)


def write_report(directory: RunDirectory, description: str, scores: Scores) -> None:
    with directory.locked():
        storage.write_text(directory.evaluation, json.dumps(scores, indent=2) + "\n")
        storage.write_text(directory.report, report.render_evaluation(description, scores))


def load(run: str | pathlib.Path) -> Run:
    """Opens a run directory, or a shipped policy by its task's id."""
    directory = RunDirectory.find(run)
    return Run(directory, resolve(read_recipe(directory.config)), Policy.load(directory.policy))
