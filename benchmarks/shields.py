"""The five kinds of shield around the walker, at matched progress: python -m benchmarks.shields [KIND...]

Each kind keeps its default settings, and gets the most cautious threshold at which it keeps 85% of the walker's speed
when left alone. It then meets attackers that are trained on that shielded system as a whole.
"""

import argparse
import dataclasses
import functools
import sys

import jax
import jax.numpy as jnp
import numpy as np

import rss_jax
from benchmarks import common
from rss_jax import cli
from rss_jax.filters.design import Design
from rss_jax.filters.settings import CRITIC_KINDS, KINDS
from rss_jax.learners.evaluation import Scorer
from rss_jax.runs.shielded import Nominal, new_design
from rss_jax.tasks.env import TensorEnv

_AIM, _HALVINGS = 0.87, 8  # the aim is above 85%, to leave room for sampling error
_TUNING_STREAM = 9

say = functools.partial(print, file=sys.stderr)


def hostile(observation: jax.Array) -> jax.Array:
    """Folds the legs on one side and stretches the others, which rolls the robot over."""
    return jnp.tile(np.float32([1, 1, -1, 1, -1, 1] * 2), (len(observation), 1))


def designs(fallback: str, force: float, kinds: list[str], latch: int) -> dict[str, Design]:
    """They share their expected attackers, and those that have a critic share that."""
    fitted = "value" if set(kinds) & set(CRITIC_KINDS) else "gameplay"
    walker, overrides = Nominal.named("go2_walker_flat"), {"friction": 1.0}
    design = new_design(rss_jax.load(fallback), fitted, walker, env_overrides=overrides)
    learnt = design if kinds == ["none"] else design.learnt(force)
    settings = dataclasses.replace(learnt.settings, latch=latch)
    return {kind: dataclasses.replace(learnt, kind=kind, settings=settings) for kind in kinds}


def matched_threshold(design: Design, env: TensorEnv) -> float:
    def progress(scorer: Scorer) -> float:
        return scorer.summary(scorer.play(stream=_TUNING_STREAM)).get("progress", 0.0)

    low, high, scorer = 0.0, design.thresholds[1], Scorer(design.closed_loop(0.0), env)
    walker = progress(Scorer(design.nominal, env))
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        kept = progress(scorer.of(design.closed_loop(middle))) / walker
        say(f"{design.kind} at {middle:.3f} keeps {kept:.3f}")
        low, high = (middle, high) if kept >= _AIM else (low, middle)
    return low


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", default=["none", *KINDS])
    parser.add_argument("--fallback", default="go2_catch_adv")
    parser.add_argument("--force", type=float, default=50)
    parser.add_argument("--weaker", type=float, nargs="*", default=[30, 35, 40], help="for the same attackers")
    parser.add_argument("--latch", type=int, default=0, help="of the value shield")
    parser.add_argument("--steps", type=float, help="for each attacker, in place of the red team's own number")
    parser.add_argument("--episodes", type=int, default=1000, help="under attack")
    parser.add_argument("--side", type=int, default=1000, help="episodes left alone, in C MuJoCo, and when hostile")
    parser.add_argument("--tuning", type=int, default=256, help="episodes at each threshold that is tried")
    flags = parser.parse_args()
    cli.keep_compiled_programs()
    print(common.hardware())
    forces, budget = [*flags.weaker, flags.force], {"steps": flags.steps} if flags.steps else {}
    rows = [["shield", "ε", "speed kept", "steps changed", *(f"safe at {f:g} N" for f in forces), "in C", "hostile"]]
    for kind, design in designs(flags.fallback, flags.force, flags.kinds, flags.latch).items():
        env, judge = TensorEnv(design.world, flags.episodes), TensorEnv(design.world, flags.side, "mujoco")
        if kind == "none":
            threshold, loop, abused = np.nan, design.nominal, hostile
            team = rss_jax.RedTeam(loop, env, flags.force, **budget)
        else:
            threshold = matched_threshold(design, env.resized(flags.tuning))
            loop, abused = (
                dataclasses.replace(design, nominal=f).closed_loop(threshold) for f in (design.nominal, hostile)
            )
            team = design.red_team(threshold, env, flags.force, **budget)
        scorers = (Scorer(each, env.resized(flags.side)) for each in (design.nominal, loop, abused))
        walker, calm, attacked = (scorer.summary(scorer.play()) for scorer in scorers)
        row = [kind, f"{threshold:.3f}", f"{calm['progress'] / walker['progress']:.3f}"]
        safety = [*map(team.at, forces), team.on(judge), attacked]
        rows.append(
            [*row, f"{calm.get('intervention_rate', 0):.3f}", *(common.with_interval(s, "safe_rate") for s in safety)]
        )
        say(rows[-1], [each.steps for each in team.attackers], safety[-3]["worst_attack"])
    common.print_table(rows)


if __name__ == "__main__":
    main()
