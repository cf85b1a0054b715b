"""Trains a policy, evaluates it and writes a run directory. Each task has a recipe, so naming it is enough."""

import argparse
import contextlib
import pathlib
import shlex
import sys
from collections.abc import Sequence
from typing import Any

from rss_jax import cli
from rss_jax.errors import InputError
from rss_jax.learners.settings import GameSettings, PPOSettings, SACSettings, Settings
from rss_jax.progress import training_progress
from rss_jax.runs.config import RunSettings, resolve
from rss_jax.runs.directory import RunDirectory
from rss_jax.runs.recipes import read_recipe


def _parser() -> cli.Parser:
    parser = cli.Parser("train", __doc__)
    parser.add_argument("--config", type=pathlib.Path, metavar="FILE", help="a YAML recipe, whose keys are these flags")
    parser.add_argument(
        "--out", type=pathlib.Path, metavar="DIR", help="the run directory; by default a new one in runs/"
    )
    parser.add_argument("--resume", metavar="RUN", help="go on from a run's last checkpoint")
    parser.add_argument("--normalize-reward", "--normalize-g", action="store_true", help=argparse.SUPPRESS)  # refused
    parser.add_settings("the run", RunSettings)
    parser.add_argument("--force-max", metavar="X", help="short for --env-override force_max=X")
    parser.add_settings("both families", Settings)
    parser.add_settings("PPO", PPOSettings)
    parser.add_settings("SAC", SACSettings)
    parser.add_settings("with --adversary", GameSettings)
    return parser


def _resumable(run: str, flags: dict[str, Any]) -> RunDirectory:
    if others := flags.keys() - {"steps"}:
        raise InputError(
            f"--resume takes only --steps, not {', '.join(sorted(others))}. Use --load to change settings."
        )
    directory = RunDirectory.find(run)
    if directory.is_shipped:
        raise InputError(f"The shipped policy {run} has no checkpoint. Start from it with --load {run}.")
    return directory


def main(argv: Sequence[str] | None = None) -> int:
    flags = _parser().values(argv)
    resumed = _resumable(flags.pop("resume"), flags) if "resume" in flags else None
    out = RunDirectory(flags.pop("out").expanduser()) if "out" in flags else None
    if out:
        out.require_unused()
    recipe = resumed.config if resumed else flags.pop("config", None)
    config = resolve(read_recipe(recipe) if recipe else {}, flags)

    from rss_jax.runs.training import Job  # after the checks that need no JAX

    cli.keep_compiled_programs()
    with contextlib.ExitStack() as held:
        if resumed:
            held.enter_context(resumed.locked())
        job = Job(config, resumed)
        directory = resumed or out or RunDirectory.numbered(config.name)
        if not resumed:
            held.enter_context(directory.locked())
            directory.require_unused()
        print(f"Training {config.run.task} on {job.model.env.batch.backend}, in {directory.path}", file=sys.stderr)
        with training_progress(job.model.num_timesteps, config.run.steps) as show:
            finished = job.train(directory, show)
        if not finished:
            print(
                f"Saved at {job.model.num_timesteps:,} steps. Go on with: {directory.resume_command}", file=sys.stderr
            )
            return cli.INTERRUPTED
        cli.print_scores(job.evaluate(directory))
    print(f"Report: {directory.report}")
    if config.run.shield:
        print("Those scores are without the shield, on which the policy may have learnt to lean.")
    if config.run.adversary:
        print(f"To measure robustness: python -m rss_jax.evaluate {shlex.quote(str(directory.path))} --attack fresh")
    return 0


if __name__ == "__main__":
    sys.exit(cli.run(main))
