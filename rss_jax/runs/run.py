"""A finished or interrupted run, opened for use."""

import dataclasses
import functools
import pathlib
from typing import Any

from rss_jax.learners.evaluation import Scores, evaluate
from rss_jax.learners.policy import Policy
from rss_jax.runs.config import FORMAT_VERSION, Config, resolve
from rss_jax.runs.directory import RunDirectory
from rss_jax.runs.recipes import read_recipe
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
        self, episodes: int = 1000, backend: str = "auto", seed: int = 0, env_overrides: dict[str, Any] | None = None
    ) -> Scores:
        """Outcomes with intervals. The overrides change the task's settings."""
        task = make(self.config.run.task, **self.config.run.env_overrides | (env_overrides or {}))
        return score(self.policy, TensorEnv(task, episodes, backend, seed))


def score(policy: Policy, env: TensorEnv) -> Scores:
    """The contents of evaluation.json: the scores, and the conditions under which they hold."""
    conditions = {"task": env.task.spec.task_id, "env_overrides": env.task.overrides, "backend": env.batch.backend}
    return {"version": FORMAT_VERSION, **conditions, "seed": env.seed, **evaluate(policy, env)}


def load(run: str | pathlib.Path) -> Run:
    """Opens a run directory, or a shipped policy by its task's id."""
    directory = RunDirectory.find(run)
    return Run(directory, resolve(read_recipe(directory.config)), Policy.load(directory.policy))
