"""The learners against grid solutions: python -m benchmarks.ground_truth PART"""

import argparse
import functools
import pathlib
import time
from typing import Any

import numpy as np
from matplotlib.figure import Figure

import rss_jax
from benchmarks import common, grid
from rss_jax import cli
from rss_jax.learners.recipe import Variant
from rss_jax.runs.config import resolve

_NAMES = [problem + family for family in ("PPO", "SAC") for problem in ("Safety", "ReachAvoid", "Isaacs", "Gameplay")]
_EVERYWHERE = {"pendulum": {"start": "anywhere"}, "double_integrator": {}}
_ALTERNATIVES = {
    "the defaults": {},
    "additive return": {"returns": "additive"},
    "terminal timeouts": {"timeouts": "terminal"},
    "γ fixed at 0.99": {"gamma_schedule": "off"},
    "geometric γ": {"gamma_schedule": "geometric"},
    "failure worth only its g": {"failure_value": 0},
}


def trained(name: str, task: str, overrides: dict, **settings: Any) -> Any:
    """With the task's own recipe."""
    learner = getattr(rss_jax, name)
    variant = Variant(learner.family, learner.players == (2,))
    run = resolve({"task": task, **vars(variant)}).run
    env = rss_jax.make_tensor(task, run.num_envs, adversary=variant.adversary, **overrides)
    return learner("MlpPolicy", env, **settings).learn(run.steps)


@functools.cache
def _truth(name: str, problem: str, adversary: bool) -> grid.Truth:
    task = rss_jax.make(name, **_EVERYWHERE[name])
    return grid.solve(task, problem, adversary * task.system.force_max, grid.domain(task))


def compared(model: Any) -> tuple[grid.Truth, np.ndarray, float, float]:
    """Only the points where episodes spawn are counted, and none of those has failed yet."""
    task = model.env.task
    truth = _truth(task.spec.task_id, model.settings.problem, model.env.adversary)
    learnt = np.asarray(model.value(truth.states))
    return truth, learnt, *grid.agreement(truth, learnt, (np.abs(truth.points) < task.system.spawn_radius).all(1))


def sets(plot: pathlib.Path) -> None:
    figure = Figure(figsize=(11, 10), layout="constrained")
    panels, rows = iter(figure.subplots(4, 4).flat), [["task", "learner", "overlap", "wrongly safe", "seconds"]]
    for task, overrides in _EVERYWHERE.items():
        for name in _NAMES:
            start, model = time.perf_counter(), trained(name, task, overrides)
            seconds, (truth, learnt, overlap, wrong) = time.perf_counter() - start, compared(model)
            rows.append([task, name, f"{overlap:.3f}", f"{wrong:.2%}", f"{seconds:.0f}"])
            x, y, learnt, true = np.stack([*truth.points.T, learnt, truth.value]).reshape(
                4, -1, int(len(learnt) ** 0.5)
            )
            axes, (width, height) = next(panels), model.env.task.system.spawn_radius
            axes.contourf(x, y, learnt, [0, np.inf], colors="lightsteelblue")
            axes.contour(x, y, true, [0], colors="black", linewidths=1)
            axes.set(title=f"{task}\n{name}", xlim=(-1.05 * width, 1.05 * width), ylim=(-height, height))
    figure.suptitle("The learnt set (blue) and the true one's boundary (black): velocity against position")
    figure.savefig(plot, dpi=70)
    common.print_table(rows)


def defaults(seeds: int) -> None:
    cases = [(name, task) for task in _EVERYWHERE for name in ("SafetyPPO", "ReachAvoidPPO")]
    rows = [["", "overlap: mean (lowest)", "wrongly safe: mean (highest)"]]
    for label, settings in _ALTERNATIVES.items():
        models = (
            trained(*case, _EVERYWHERE[case[1]], seed=seed, **settings) for case in cases for seed in range(seeds)
        )
        overlap, wrong = np.transpose([compared(model)[2:] for model in models])
        rows.append([label, f"{overlap.mean():.3f} ({overlap.min():.3f})", f"{wrong.mean():.2%} ({wrong.max():.2%})"])
    common.print_table(rows)


def red_team() -> None:
    model = trained("SafetyPPO", "pendulum", {})
    # Survival changes slowly with force, so a break force needs many episodes.
    found = rss_jax.RedTeam(model.policy, model.env.resized(50_000)).break_force()
    true = grid.true_break_force(model.env.task, model.policy, highest=4.0)
    print(f"The pendulum's break force is {true:.3f}, and the red team finds {found:.3f}: {found / true - 1:+.1%}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["sets", "defaults", "red_team"])
    parser.add_argument("--plot", type=pathlib.Path, default="docs/images/sets.png")
    parser.add_argument("--seeds", type=int, default=1)
    flags = parser.parse_args()
    cli.keep_compiled_programs()
    print(common.hardware())
    {"sets": lambda: sets(flags.plot), "defaults": lambda: defaults(flags.seeds), "red_team": red_team}[flags.part]()


if __name__ == "__main__":
    main()
