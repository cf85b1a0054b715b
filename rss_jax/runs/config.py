"""A run's configuration: the defaults, under the task's recipe, under a recipe file, under the command line."""

import dataclasses
import json
from collections.abc import Mapping
from typing import Any, Literal

import yaml

from rss_jax.errors import InputError
from rss_jax.learners.recipe import TYPES, Family, Variant
from rss_jax.learners.settings import GameSettings, Settings, canonical
from rss_jax.settings import Count, NonNegative, Positive, Seed, Steps, annotations, checked, convert, described
from rss_jax.tasks import registry

AttackKind = Literal["none", "random", "trained", "fresh"]

FORMAT_VERSION = 1
_FAMILY_ALIASES = {"on_policy": "ppo", "off_policy": "sac"}


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunSettings:
    task: str = described("", "the task's id; `rss tasks` lists them")
    family: Family = described("ppo", "the learner")
    adversary: bool = described(False, "train against attackers")
    steps: Steps = described(20_000_000, "control steps to train for, over all worlds")
    seed: Seed = described(0, "one seed always gives one run, on one machine")
    num_envs: Count = described(2048, "worlds that run side by side")
    backend: registry.Backend = described("auto", "lanes on a CPU, and xla elsewhere")
    load: str | None = described(None, "a run, or a shipped policy, to start from; none for no warm start")
    reset_log_std: Positive | None = described(None, "with load: set the exploration noise to this")
    shield: str | None = described(None, "a folder from certify: its shield filters every action of training")
    eval_episodes: Count = described(1000, "episodes in the final evaluation")
    checkpoint_seconds: Positive = described(30.0, "time between checkpoints")
    env_overrides: dict[str, Any] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True)
class Config:
    run: RunSettings
    learner: Settings
    game: GameSettings | None

    @property
    def name(self) -> str:
        return self.run.task + "_sac" * (self.run.family == "sac") + "_adv" * self.run.adversary

    @property
    def learner_values(self) -> dict[str, Any]:
        return vars(self.learner) | (vars(self.game) if self.game else {})

    def to_yaml(self) -> str:
        """A recipe that names every setting, so that it repeats the run whatever the defaults become."""
        values = {"version": FORMAT_VERSION, **vars(self.run), **self.learner_values}
        return yaml.safe_dump(json.loads(json.dumps(values)), sort_keys=False, default_flow_style=None)


def _checked_layer(layer: Mapping[str, Any]) -> dict[str, Any]:
    values = canonical(layer)
    if (version := convert("version", values.pop("version", 1), Count)) > FORMAT_VERSION:
        raise InputError(f"The recipe has format {version}, which needs a newer rss_jax.")
    if values.get("env_overrides", {}) is None:  # a heading with nothing under it
        del values["env_overrides"]
    if isinstance(values.get("family"), str):
        values["family"] = _FAMILY_ALIASES.get(values["family"], values["family"])
    values = checked(annotations(RunSettings) | TYPES | {"force_max": NonNegative}, values, "recipe key")
    if "force_max" in values:
        values["env_overrides"] = values.get("env_overrides", {}) | {"force_max": values.pop("force_max")}
    return values


def _merged(*layers: dict[str, Any]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for layer in layers:
        values |= layer | {"env_overrides": values.get("env_overrides", {}) | layer.get("env_overrides", {})}
    return values


def resolve(*layers: Mapping[str, Any]) -> Config:
    """Later layers win. The task's settings merge key by key."""
    given = _merged(*map(_checked_layer, layers))
    if not given.get("task"):
        raise InputError(f"Name a task with --task. Choose from: {', '.join(registry.list_tasks())}.")
    variant = Variant(given.get("family", RunSettings.family), given.get("adversary", RunSettings.adversary))
    values = _merged(_checked_layer(variant.recipe(registry.spec(given["task"]))), given)
    learner, game = variant.settings({name: values.pop(name) for name in TYPES if name in values})
    return Config(RunSettings(**values), learner, game)
