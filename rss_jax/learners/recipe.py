"""Which settings a learner takes, and their values for a task. Nothing here loads JAX."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Literal

from rss_jax.errors import InputError
from rss_jax.learners.settings import GameSettings, PPOSettings, SACSettings, Settings, canonical
from rss_jax.settings import annotations, checked
from rss_jax.tasks.registry import TaskSpec

Family = Literal["ppo", "sac"]

FAMILIES: dict[str, type[Settings]] = {"ppo": PPOSettings, "sac": SACSettings}
TYPES = annotations(PPOSettings) | annotations(SACSettings) | annotations(GameSettings)
_SECTIONS = "ppo", "sac", "ppo_adv", "sac_adv"


@dataclasses.dataclass(frozen=True)
class Variant:
    family: Family
    adversary: bool

    def recipe(self, spec: TaskSpec) -> dict[str, Any]:
        """The task's general keys, under those of its section for the family, under those for the two-player game."""
        general = {name: value for name, value in spec.recipe.items() if name not in _SECTIONS}
        values = {name: value for name, value in canonical(general).items() if not self._owner(name)}
        for section in self.family, *[f"{self.family}_adv"] * self.adversary:
            values |= canonical(spec.recipe.get(section, {}))
        return values

    def settings(self, values: Mapping[str, Any]) -> tuple[Settings, GameSettings | None]:
        for name in values:
            if owner := self._owner(name):
                raise InputError(f"{name} is a setting of {owner}, so this learner cannot use it.")
        own = checked(TYPES, values, f"setting of {self.family.upper()}")
        game = {name: own.pop(name) for name in annotations(GameSettings) if name in own}
        if self.family == "sac" and game.get("dstb_goal") == "failure":
            raise InputError("SAC's players share their critics, so dstb_goal can only be opposite.")
        return FAMILIES[self.family](**own), GameSettings(**game) if self.adversary else None

    def _owner(self, name: str) -> str | None:
        """Who takes a setting, if only another learner does."""
        if name in annotations(GameSettings):
            return None if self.adversary else "two-player learning (--adversary)"
        if name in TYPES and name not in annotations(FAMILIES[self.family]):
            return "PPO" if self.family == "sac" else "SAC"
        return None
