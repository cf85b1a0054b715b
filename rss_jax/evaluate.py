"""Plays one full episode in each of many worlds, and reports the outcomes with 95% intervals."""

import dataclasses
import json
import pathlib
import sys
from collections.abc import Sequence
from typing import Any

from rss_jax import cli
from rss_jax.errors import InputError
from rss_jax.progress import status_lines
from rss_jax.runs.config import AttackKind
from rss_jax.runs.directory import RunDirectory
from rss_jax.settings import Count, NonNegative, Seed, annotations, checked, described
from rss_jax.tasks.registry import Backend


@dataclasses.dataclass(frozen=True)
class Options:
    episodes: Count = described(1000, "1000 unless given")
    backend: Backend = described("auto", "mujoco is the independent judge: C MuJoCo, with every part colliding")
    seed: Seed = described(0, "picks the episodes; none of them is ever trained on")
    attack: AttackKind = described("none", "fresh is the red team, and the only one that measures robustness")
    force: NonNegative | None = described(None, "of the attack; by default the task's force_max")
    restarts: Count = described(3, "with fresh: the attackers to train, 3 unless given")
    steps: Count = described(20_000_000, "with fresh: the least that each trains for, 2e7 unless given")


def _parser() -> cli.Parser:
    parser = cli.Parser("evaluate", __doc__)
    parser.add_argument("run", metavar="RUN", help="a run directory, or the name of a shipped policy")
    parser.add_argument("--json", action="store_true", help="print JSON, and not a table")
    parser.add_argument(
        "--out", type=pathlib.Path, metavar="DIR", help="with fresh: for its report; by default a new one in runs/"
    )
    parser.add_settings("the episodes", Options)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    flags = _parser().values(argv)
    as_json, overrides = flags.pop("json", False), flags.pop("env_overrides", {})
    directory = RunDirectory.find(flags.pop("run"))
    out = RunDirectory(flags.pop("out").expanduser()) if "out" in flags else None
    options: dict[str, Any] = checked(annotations(Options), flags, "option")
    fresh = options.get("attack") == "fresh"
    if out and not fresh:
        raise InputError("--out is for the report of --attack fresh. Use --json to keep other scores.")
    if out:
        out.require_unused()

    from rss_jax.runs.run import load, write_attack_report  # after the checks that need no JAX

    cli.keep_compiled_programs()
    run = load(directory.path)
    with status_lines() as say:
        scores = run.evaluate(**options | ({"say": say} if fresh else {}), env_overrides=overrides)
    if as_json:
        print(json.dumps(scores, indent=2))
    else:
        cli.print_scores(scores)
    if fresh:
        out = out or RunDirectory.numbered(f"{run.config.name}_attacked")
        write_attack_report(out, run, scores)
        print(f"Report: {out.report}", file=sys.stderr)
    return 0


if __name__ == "__main__":
    sys.exit(cli.run(main))
