"""Wraps a nominal controller in a shield, and finds the least cautious threshold whose failure rate it can bound."""

import dataclasses
import pathlib
import sys
from collections.abc import Sequence
from typing import Annotated, Any

import msgspec

from rss_jax import cli
from rss_jax.errors import InputError
from rss_jax.evaluate import Options, add_shield_flags, take_shield_flags
from rss_jax.progress import status_lines
from rss_jax.runs.directory import RunDirectory
from rss_jax.settings import Count, annotations, build, checked, described

NOT_CERTIFIED = 1

Chance = Annotated[float, msgspec.Meta(ge=1e-9, le=1 - 1e-9)]


@dataclasses.dataclass(frozen=True)
class Claim:
    risk: Chance = described(0.01, "the largest share of episodes that may fail; 0.01 unless given")
    confidence: Chance = described(0.99, "0.99 unless given")
    episodes: Count | None = described(None, "in each trial; by default 30 / risk, and at most 10,000")


def _parser() -> cli.Parser:
    parser = cli.Parser("certify", __doc__)
    parser.add_argument("run", metavar="RUN", help="the fallback: a run directory, or the name of a shipped policy")
    parser.add_argument("--out", type=pathlib.Path, metavar="DIR", help="by default a new folder in runs/")
    parser.add_settings("the claim", Claim)
    parser.add_settings("its conditions", Options)
    add_shield_flags(parser)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    flags = _parser().values(argv)
    directory, overrides = RunDirectory.find(flags.pop("run")), flags.pop("env_overrides", {})
    out = RunDirectory(flags.pop("out").expanduser()) if "out" in flags else None
    if out:
        out.require_unused()
    claim = build(Claim, {name: flags.pop(name) for name in annotations(Claim) if name in flags}, "option")
    shield = take_shield_flags(flags)
    if not {"shield", "nominal"} <= shield.keys():
        raise InputError("Name a kind of shield with --shield, and the controller that it wraps with --nominal.")
    options: dict[str, Any] = checked(annotations(Options), flags, "option")

    from rss_jax.filters.calibration import Plan  # after the checks that need no JAX
    from rss_jax.runs.certifying import Calibration
    from rss_jax.runs.run import attack_force, load
    from rss_jax.runs.shielded import Nominal, fixed_attack, new_design
    from rss_jax.tasks.env import TensorEnv

    plan = Plan.of(claim.risk, claim.confidence, claim.episodes)
    cli.keep_compiled_programs()
    run, nominal = load(directory.path), Nominal.named(shield.pop("nominal"))
    design = new_design(run, shield.pop("shield"), nominal, env_overrides=overrides, **shield)
    env = TensorEnv(design.world, plan.episodes, options.pop("backend", "auto"), options.pop("seed", 0))
    attack = options.pop("attack", "none")
    force = attack_force(env.task, attack, options.pop("force", None), options)
    fixed_attack(env.task, attack)
    design.require_room(env)
    with status_lines() as say:
        result = Calibration.of(design.learnt(force, env.seed, say), env, plan, attack, force, say, **options)
    if not result.shown:
        print(
            f"No threshold was shown to have a risk of {plan.risk:g}, so there is no certificate: a trial may have "
            f"{plan.allowed} failures in {plan.episodes:,} episodes. Try a larger --risk, more --episodes or a "
            "stronger fallback.",
            file=sys.stderr,
        )
        return NOT_CERTIFIED
    out = out or RunDirectory.numbered(f"{run.config.name}_{design.kind}")
    with out.locked():
        out.require_unused()
        print(result.save(out, run, nominal))
    print(f"Certificate: {out.certificate}")
    return 0


if __name__ == "__main__":
    sys.exit(cli.run(main))
