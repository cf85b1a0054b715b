"""Plays one full episode in each of many worlds, and reports the outcomes with 95% intervals."""

import dataclasses
import functools
import json
import pathlib
import sys
from collections.abc import Sequence
from typing import Any

from rss_jax import cli
from rss_jax.errors import InputError
from rss_jax.filters.settings import KINDS, ShieldSettings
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


def add_shield_flags(parser: cli.Parser) -> None:
    group = parser.add_argument_group("a shield, with RUN as its fallback")
    group.add_argument(
        "--shield", metavar="KIND", help=f"{', '.join(KINDS)}; evaluate also takes a folder from certify"
    )
    group.add_argument("--nominal", metavar="RUN", help="what it wraps: a run, an .onnx file or module:function")
    group.add_argument("--task", metavar="ID", help="the world; by default that of the nominal run, or else of RUN")
    parser.add_settings("the shield's settings", ShieldSettings)


def take_shield_flags(flags: dict[str, Any]) -> dict[str, Any]:
    names = "shield", "nominal", "task", "threshold", *annotations(ShieldSettings)
    taken = {name: flags.pop(name) for name in names if name in flags}
    if taken and "shield" not in taken:
        raise InputError(f"{next(iter(taken))} has no meaning without --shield.")
    return taken


def _parser() -> cli.Parser:
    parser = cli.Parser("evaluate", __doc__)
    parser.add_argument("run", metavar="RUN", help="a run directory, or the name of a shipped policy")
    parser.add_argument("--json", action="store_true", help="print JSON, and not a table")
    parser.add_argument(
        "--out", type=pathlib.Path, metavar="DIR", help="for the report of a shield or of fresh; by default in runs/"
    )
    parser.add_settings("the episodes", Options)
    add_shield_flags(parser)
    parser.add_argument("--threshold", metavar="X", help="the shield's ε; by default the certified one or the kind's")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    flags = _parser().values(argv)
    as_json, overrides = flags.pop("json", False), flags.pop("env_overrides", {})
    directory, shield = RunDirectory.find(flags.pop("run")), take_shield_flags(flags)
    out = RunDirectory(flags.pop("out").expanduser()) if "out" in flags else None
    options: dict[str, Any] = checked(annotations(Options), flags, "option")
    fresh = options.get("attack") == "fresh"
    if out and not (fresh or shield):
        raise InputError("--out is for the report of --attack fresh or of --shield. Use --json to keep other scores.")
    if out:
        out.require_unused()

    from rss_jax.runs.run import load, write_report
    from rss_jax.runs.shield_scores import evaluate_shield  # after the checks that need no JAX

    cli.keep_compiled_programs()
    run = load(directory.path)
    with status_lines() as say:
        if fresh or shield:
            options["say"] = say
        evaluate = functools.partial(evaluate_shield, run, **shield) if shield else run.evaluate
        scores = evaluate(**options, env_overrides=overrides)
    if as_json:
        print(json.dumps(scores, indent=2))
    else:
        cli.print_scores(scores)
    if fresh or shield:
        out = out or RunDirectory.numbered(f"{run.config.name}_{'shielded' if shield else 'attacked'}")
        subject = "A shield whose fallback is" if shield else "The red team against"
        write_report(out, f"{subject} {run.directory.path.name}.", scores)
        print(f"Report: {out.report}", file=sys.stderr)
    return 0


if __name__ == "__main__":
    sys.exit(cli.run(main))
