"""Safety policies for legged robots, trained in minutes on a laptop. Each name is imported on first use."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rss_jax import kernels as kernels
    from rss_jax.errors import InputError as InputError
    from rss_jax.filters.imagination import Model as Model
    from rss_jax.filters.presets import CBFFilter as CBFFilter
    from rss_jax.filters.presets import QCBFFilter as QCBFFilter
    from rss_jax.filters.presets import RCBFFilter as RCBFFilter
    from rss_jax.filters.presets import RolloutShield as RolloutShield
    from rss_jax.filters.presets import ValueShield as ValueShield
    from rss_jax.filters.shield import Shield as Shield
    from rss_jax.filters.shield import Status as Status
    from rss_jax.learners.controller import Controller as Controller
    from rss_jax.learners.families import PPO as PPO
    from rss_jax.learners.families import SAC as SAC
    from rss_jax.learners.families import GameplayPPO as GameplayPPO
    from rss_jax.learners.families import GameplaySAC as GameplaySAC
    from rss_jax.learners.families import IsaacsPPO as IsaacsPPO
    from rss_jax.learners.families import IsaacsSAC as IsaacsSAC
    from rss_jax.learners.families import ReachAvoidPPO as ReachAvoidPPO
    from rss_jax.learners.families import ReachAvoidSAC as ReachAvoidSAC
    from rss_jax.learners.families import SafetyPPO as SafetyPPO
    from rss_jax.learners.families import SafetySAC as SafetySAC
    from rss_jax.learners.red_team import RedTeam as RedTeam
    from rss_jax.runs.certificate import load_shield as load_shield
    from rss_jax.runs.run import load as load
    from rss_jax.tasks import margins as margins
    from rss_jax.tasks.env import make_tensor as make_tensor
    from rss_jax.tasks.margins import compose as compose
    from rss_jax.tasks.registry import TaskSpec as TaskSpec
    from rss_jax.tasks.registry import list_tasks as list_tasks
    from rss_jax.tasks.registry import make as make
    from rss_jax.tasks.registry import register as register
    from rss_jax.tasks.registry import spec as spec
    from rss_jax.tasks.system import MujocoSystem as MujocoSystem
    from rss_jax.tasks.system import System as System
    from rss_jax.tasks.system import Term as Term

_MODULES = {"kernels": "kernels", "margins": "tasks.margins"}
_NAMES = {
    "errors": ["InputError"],
    "filters.imagination": ["Model"],
    "filters.presets": ["CBFFilter", "QCBFFilter", "RCBFFilter", "RolloutShield", "ValueShield"],
    "filters.shield": ["Shield", "Status"],
    "learners.controller": ["Controller"],
    "learners.families": [
        problem + family for problem in ("", "Safety", "ReachAvoid", "Isaacs", "Gameplay") for family in ("PPO", "SAC")
    ],
    "learners.red_team": ["RedTeam"],
    "runs.certificate": ["load_shield"],
    "runs.run": ["load"],
    "tasks.env": ["make_tensor"],
    "tasks.margins": ["compose"],
    "tasks.registry": ["TaskSpec", "list_tasks", "make", "register", "spec"],
    "tasks.system": ["MujocoSystem", "System", "Term"],
}
_HOMES = {name: module for module, names in _NAMES.items() for name in names}
__all__ = [*_MODULES, *_HOMES]  # noqa: PLE0604


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return importlib.import_module(f"{__name__}.{_MODULES[name]}")
    if name in _HOMES:
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
