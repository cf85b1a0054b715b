"""A run's configuration: the defaults, under the task's recipe, under a recipe file, under the command line."""

import dataclasses
import json
from collections.abc import Mapping
from typing import Any, Literal

import yaml

from rss_jax.errors import InputError
from rss_jax.learners.settings import PPOSettings, canonical
from rss_jax.settings import Count, Positive, Seed, Steps, annotations, checked, convert, described
from rss_jax.tasks import registry

FORMAT_VERSION = 1


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunSettings:
    task: str = described("", "the task's id; `rss tasks` lists them")
    family: Literal["ppo"] = described("ppo", "the learner")
    steps: Steps = described(20_000_000, "control steps to train for, over all worlds")
    seed: Seed = described(0, "one seed always gives one run, on one machine")
    num_envs: Count = described(2048, "worlds that run side by side")
    backend: registry.Backend = described("auto", "lanes on a CPU, and xla elsewhere")
    load: str | None = described(None, "a run, or a shipped policy, to start from; none for no warm start")
    reset_log_std: Positive | None = described(None, "with load: set the exploration noise to this")
    eval_episodes: Count = described(1000, "episodes in the final evaluation")
    checkpoint_seconds: Positive = described(30.0, "time between checkpoints")
    env_overrides: dict[str, Any] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True)
class Config:
    run: RunSettings
    learner: PPOSettings

    def to_yaml(self) -> str:
        """A recipe that names every setting, so that it repeats the run whatever the defaults become."""
        values = {"version": FORMAT_VERSION, **vars(self.run), **vars(self.learner)}
        return yaml.safe_dump(json.loads(json.dumps(values)), sort_keys=False, default_flow_style=None)


def _checked_layer(layer: Mapping[str, Any]) -> dict[str, Any]:
    values = canonical(layer)
    if (version := convert("version", values.pop("version", 1), Count)) > FORMAT_VERSION:
        raise InputError(f"The recipe has format {version}, which needs a newer rss_jax.")
    if values.get("env_overrides", {}) is None:  # a heading with nothing under it
        del values["env_overrides"]
    return checked(annotations(RunSettings) | annotations(PPOSettings), values, "recipe key")


def resolve(*layers: Mapping[str, Any]) -> Config:
    """Later layers win. The task's settings merge key by key."""
    given = [_checked_layer(layer) for layer in layers]
    task = next((layer["task"] for layer in reversed(given) if layer.get("task")), None)
    if not task:
        raise InputError(f"Name a task with --task. Choose from: {', '.join(registry.list_tasks())}.")
    values: dict[str, Any] = {}
    for layer in (_checked_layer(registry.spec(task).recipe), *given):
        values |= layer | {"env_overrides": values.get("env_overrides", {}) | layer.get("env_overrides", {})}
    learner = PPOSettings(**{name: values.pop(name) for name in annotations(PPOSettings) if name in values})
    return Config(RunSettings(**values), learner)
