"""A policy against the red team, and beyond it: python -m benchmarks.robustness RUN [--further]"""

import argparse
import json
import pathlib

import rss_jax
from benchmarks import common
from rss_jax import cli
from rss_jax.runs.run import conditions

_LONG_ATTACK, _FINE_TUNING = 1e8, 5e6  # steps


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("--steps", type=float, default=2e7, help="for each of the three attackers")
    parser.add_argument("--json", type=pathlib.Path, help="keep the red team's report here")
    parser.add_argument("--further", action="store_true", help="also randomise friction, and train one attacker on")
    flags = parser.parse_args()
    cli.keep_compiled_programs()
    print(common.hardware())
    run = rss_jax.load(flags.run)
    task = run.config.run.task
    env, judge = (rss_jax.make_tensor(task, 1000, backend=backend, friction=1.0) for backend in ("auto", "mujoco"))
    team = rss_jax.RedTeam(run.policy, env, steps=flags.steps)
    report = conditions(env, "fresh") | team.report()
    cli.print_scores(report)
    if flags.json:
        flags.json.write_text(json.dumps(report, indent=2) + "\n")
    print(f"In C MuJoCo {common.with_interval(team.on(judge), 'safe_rate')} survive.\n")
    if not flags.further:
        return

    attackers, varied = sorted(team.attackers, key=lambda each: each.edge), rss_jax.make_tensor(task, 1000)
    policies = [each.policy for each in attackers]
    adapted = rss_jax.RedTeam(run.policy, varied, restarts=2, steps=_FINE_TUNING, start_from=policies)
    cli.print_scores(conditions(varied, "fresh") | adapted.report())
    head_start = attackers[0].steps
    patient = rss_jax.RedTeam(run.policy, env, restarts=1, steps=_LONG_ATTACK - head_start, start_from=policies)
    survival = common.with_interval(patient.headline(), "safe_rate")
    print(f"After {head_start + patient.attackers[0].steps:,} steps of the strongest attacker, {survival} survive.")


if __name__ == "__main__":
    main()
