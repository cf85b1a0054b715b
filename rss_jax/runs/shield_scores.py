"""The scores of a shielded system."""

import pathlib
import time
from typing import Any

import jax
import numpy as np

from rss_jax.errors import InputError, unknown
from rss_jax.filters.design import Design, Say
from rss_jax.filters.settings import KINDS, SIMULATING_KINDS
from rss_jax.learners.attacks import Attack
from rss_jax.learners.controller import AnyController, Controller
from rss_jax.learners.evaluation import Scorer, Scores
from rss_jax.runs.certificate import load_shield
from rss_jax.runs.config import AttackKind
from rss_jax.runs.run import Run, attack_force, conditions
from rss_jax.runs.shielded import Nominal, fixed_attack, new_design
from rss_jax.settings import convert
from rss_jax.tasks.env import TensorEnv


def evaluate_shield(
    run: Run, shield: str, nominal: str | None = None, *, threshold: float | None = None, episodes: int = 1000,
    backend: str = "auto", seed: int = 0, env_overrides: dict[str, Any] | None = None, attack: AttackKind = "none",
    force: float | None = None, say: Say = lambda _: None, **settings: Any,
) -> Scores:  # fmt: skip
    """As `Run.evaluate`, with the run as the fallback. `shield` is a kind, or a folder that `certify` wrote."""
    red_team: dict[str, Any] = {name: settings.pop(name) for name in ("restarts", "steps") if name in settings}
    if shield in KINDS:
        if not nominal:
            raise InputError("Name the controller that the shield wraps with --nominal.")
        design = new_design(run, shield, Nominal.named(nominal), env_overrides=env_overrides, **settings)
        default = design.default_threshold
    elif not pathlib.Path(shield).expanduser().exists():
        raise unknown("kind of shield or folder", shield, KINDS)
    elif settings:
        raise InputError(f"{next(iter(settings))} is fixed in a certified shield.")
    else:
        certified = load_shield(shield, nominal, env_overrides=env_overrides)
        certified.require_fallback(run)
        design, default = certified.design, certified.certificate.threshold
    threshold = convert("threshold", default if threshold is None else threshold, float)
    env, force = TensorEnv(design.world, episodes, backend, seed), attack_force(design.world, attack, force, red_team)
    fixed_attack(design.world, attack)
    design.require_room(env)
    design = design.learnt(force, env.seed, say) if shield in KINDS else design
    return score_shield(design, threshold, env, attack, force, say, **red_team)


def score_shield(
    design: Design, threshold: float, env: TensorEnv, attack: AttackKind, force: float, say: Say, **red_team: Any
) -> Scores:
    loop = design.closed_loop(threshold)
    scores = conditions(env, attack) | {"shield": design.kind, "threshold": threshold, "force": force}
    if attack == "fresh":
        team = design.red_team(threshold, env, force, say=say, **red_team)
        scores |= team.headline() if design.kind in SIMULATING_KINDS else team.report()
        played: Attack | None = team.worst_attack()[1]
    else:
        played, results = fixed_attack(design.world, attack), {}
        alone: dict[str, AnyController] = {"nominal_alone": design.nominal, "fallback_alone": design.fallback}
        for name, controller in ({"shielded": loop} | alone).items():
            say(f"playing: {name.replace('_', ' ')}")
            scorer = Scorer(controller, env)
            results[name] = scorer.summary(scorer.play(played, force))
        scores |= {"episodes": env.num_envs, **results.pop("shielded"), "baselines": results}
    return scores | one_episode(loop, env.resized(1), played, force)


def one_episode(loop: Controller, env: TensorEnv, attack: Attack | None, force: float) -> Scores:
    """In the host loop, as on a robot. The time is that of the nominal controller and the shield together."""
    compiled, seconds = jax.jit(loop.act), []

    def timed(*arguments: Any) -> Any:
        jax.block_until_ready(arguments)
        start = time.perf_counter()
        result = jax.block_until_ready(compiled(*arguments))
        seconds.append(time.perf_counter() - start)
        return result

    rows = []
    for episodes in Scorer(loop._replace(act=timed), env).steps(attack, force):
        memory = episodes.worlds.memory
        change = np.linalg.norm(np.asarray(memory.decision.action) - np.asarray(memory.proposed))
        rows.append(
            [np.asarray(x).item() for x in (episodes.g, memory.decision.margin, memory.decision.status, change)]
        )
    columns = np.nan_to_num(np.transpose(rows), posinf=0, neginf=0).round(4).tolist()
    median, high = np.percentile(seconds[1:] or seconds, [50, 99])  # the first call compiles
    return {
        "seconds_per_step": {"median": median, "p99": high},
        "episode": {
            "period": env.task.system.period,
            **dict(zip(("g", "margin", "status", "change"), columns, strict=True)),
        },
    }
