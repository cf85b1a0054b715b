"""Plays one full episode in each of many worlds, and reports the outcomes with 95% intervals."""

import dataclasses
import json
import sys
from collections.abc import Sequence

from rss_jax import cli
from rss_jax.runs.directory import RunDirectory
from rss_jax.settings import Count, Seed, build, described
from rss_jax.tasks.registry import Backend


@dataclasses.dataclass(frozen=True)
class Options:
    episodes: Count = described(1000, "1000 unless given")
    backend: Backend = described("auto", "mujoco is the independent judge: C MuJoCo, with every part colliding")
    seed: Seed = described(0, "picks the episodes; none of them is ever trained on")


def main(argv: Sequence[str] | None = None) -> int:
    parser = cli.Parser("evaluate", __doc__)
    parser.add_argument("run", metavar="RUN", help="a run directory, or the name of a shipped policy")
    parser.add_argument("--json", action="store_true", help="print JSON, and not a table")
    parser.add_settings("the episodes", Options)
    flags = parser.values(argv)
    as_json, overrides, directory = (
        flags.pop("json", False),
        flags.pop("env_overrides", {}),
        RunDirectory.find(flags.pop("run")),
    )
    options = build(Options, flags, "option")

    from rss_jax.runs.run import load  # after the checks that need no JAX

    cli.keep_compiled_programs()
    scores = load(directory.path).evaluate(**vars(options), env_overrides=overrides)
    if as_json:
        print(json.dumps(scores, indent=2))
    else:
        cli.print_scores(scores)
    return 0


if __name__ == "__main__":
    sys.exit(cli.run(main))
