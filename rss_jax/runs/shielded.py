"""A run's policy as the fallback of a shield around a nominal controller."""

import pathlib
from typing import Any, NamedTuple

from rss_jax.errors import InputError
from rss_jax.filters import actors
from rss_jax.filters.design import Design
from rss_jax.filters.settings import ShieldSettings
from rss_jax.filters.shield import Actor
from rss_jax.learners.attacks import Attack, random_script
from rss_jax.runs.config import AttackKind
from rss_jax.runs.run import Run, load
from rss_jax.tasks.registry import make
from rss_jax.tasks.task import Task


class Nominal(NamedTuple):
    """A run, an ONNX file or `module:function`."""

    name: str
    run: Run | None
    file: pathlib.Path | None  # that holds its weights

    @staticmethod
    def named(name: str) -> Nominal:
        path = pathlib.Path(name).expanduser()
        if path.suffix == ".onnx":
            return Nominal(name, None, path)
        if ":" in name and not path.exists():
            return Nominal(name, None, None)
        run = load(name)
        return Nominal(name, run, run.directory.policy)

    def actor(self, world: Task) -> Actor:
        if self.run:
            actors.require_same_robot(world, self.run.task)
            return actors.Viewer.of(self.run.policy, world)
        actor = actors.onnx_actor(self.file, world) if self.file else actors.imported_actor(self.name)
        actors.check_actor(self.name, actor, world)
        return actor


def new_design(
    run: Run, kind: str, nominal: Nominal, task: str | None = None, env_overrides: dict[str, Any] | None = None,
    **settings: Any,
) -> Design:  # fmt: skip
    """The world is `task`, or else the nominal controller's, or the fallback's if only that shows it enough."""
    checked, home = ShieldSettings.of(kind, settings), run
    if nominal.run:
        actors.require_same_robot(run.task, nominal.run.task)
        home = run if actors.unseen_terms(run.policy, nominal.run.task) else nominal.run
    own = {} if task else home.config.run.env_overrides
    world = make(task or home.config.run.task, **own | (env_overrides or {}))
    actors.require_same_robot(world, run.task)
    if kind == "gameplay":
        world.require_adversary()
    fallback = actors.Viewer.of(run.policy, world)
    return Design(kind, checked, world, fallback, run.task.spec.margin_fn, nominal.actor(world))


def fixed_attack(world: Task, attack: AttackKind) -> Attack | None:
    if attack == "trained":
        raise InputError("A run's own attacker has never met the shield. Use --attack fresh.")
    return random_script(world.system.disturbance_size) if attack == "random" else None
