"""The tasks, by name. Listing them loads nothing heavy."""

import dataclasses
import importlib
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Literal

from rss_jax import settings
from rss_jax.errors import InputError, unknown

if TYPE_CHECKING:
    from jax import Array

    from rss_jax.tasks.margins import Margins
    from rss_jax.tasks.system import System
    from rss_jax.tasks.task import State, Task

EndCriterion = Literal["failure", "reach-avoid", "timeout"]
Kind = Literal["safety", "nominal"]
Backend = Literal["auto", "lanes", "xla", "mujoco"]


@dataclasses.dataclass(frozen=True)
class TaskSpec:
    """A task's definition.

    Attributes:
        cfg_builder: makes the `System`. Its named parameters are the settings that a user may override.
        margin_fn: from `compose`. Every task has one, because g alone defines failure.
        kwargs: this task's own values for the builder's parameters.
        end_criterion: what ends an episode besides the time limit: a failure, a failure or a success, or nothing.
        reward_fn: from the system's view to a dense reward. It makes this a nominal task, and not a safety task.
        failure_reward: paid in place of that reward on a step that fails.
        metrics_fn: from the state and the view to {name: (value, weight)}. Reports give each weighted mean.
        curriculum: from an episode's last state and the share of training done to the next episode's level.
        recipe: the training settings that suit the task, with the keys of a recipe file. Those for one learner go
            in a section named ppo or sac, to which ppo_adv or sac_adv adds when there is an adversary.
    """

    task_id: str
    cfg_builder: Callable[..., System]
    margin_fn: Margins
    description: str = ""
    kwargs: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    episode_steps: int = 1000
    end_criterion: EndCriterion = "failure"
    supports_adversary: bool = False
    reward_fn: Callable[[Any], Array] | None = None
    failure_reward: float = 0.0
    metrics_fn: Callable[[State, Any], Mapping[str, tuple[Array, Array]]] | None = None
    curriculum: Callable[[State, Array], Array] | None = None
    recipe: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    @property
    def kind(self) -> Kind:
        return "nominal" if self.reward_fn else "safety"


# Each of these modules has a dictionary SPECS, and is imported when one of its tasks is first needed.
_BUILT_IN = {f"go2_{name}": "rss_jax.tasks.go2.flat" for name in ("stabilize", "locomote", "walker_flat", "catch")}
_BUILT_IN |= {name: f"rss_jax.tasks.small.{name}" for name in ("bicycle5d", "double_integrator", "pendulum")}
_REGISTERED: dict[str, TaskSpec] = {}


def register(task_spec: TaskSpec) -> None:
    if task_spec.task_id in list_tasks():
        raise InputError(f"A task named {task_spec.task_id!r} is already registered.")
    if not hasattr(task_spec.margin_fn, "has_target"):
        raise InputError(f"{task_spec.task_id} needs margins: pass margin_fn=rss_jax.compose(g_fn, l_fn).")
    _REGISTERED[task_spec.task_id] = task_spec


def list_tasks(kind: Kind | None = None) -> list[str]:
    settings.convert("kind", kind, Kind | None)
    return sorted(name for name in (*_BUILT_IN, *_REGISTERED) if kind is None or spec(name).kind == kind)


def spec(task_id: str) -> TaskSpec:
    if task_id in _BUILT_IN:
        return importlib.import_module(_BUILT_IN[task_id]).SPECS[task_id]
    if task_id not in _REGISTERED:
        raise unknown("task", task_id, list_tasks())
    return _REGISTERED[task_id]


def make(task_id: str, /, **overrides: Any) -> Task:
    """The task for one world. Overrides are the system's settings, `episode_steps` and `end_criterion`."""
    task_spec = spec(task_id)
    from rss_jax.tasks.task import Task

    types = settings.annotations(task_spec.cfg_builder) | {
        "episode_steps": settings.Count,
        "end_criterion": EndCriterion,
    }
    overrides = settings.checked(types, overrides, f"setting of {task_id}")
    values = {**task_spec.kwargs, **overrides}
    episode_steps = values.pop("episode_steps", task_spec.episode_steps)
    end_criterion = values.pop("end_criterion", task_spec.end_criterion)
    if end_criterion == "reach-avoid" and not task_spec.margin_fn.has_target:
        raise InputError(f"{task_id} has no target, so its episodes cannot end on reaching one.")
    return Task(task_spec, task_spec.cfg_builder(**values), episode_steps, end_criterion, overrides)
