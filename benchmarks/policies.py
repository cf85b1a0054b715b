"""How well the one-player policies do, on our engine and in C MuJoCo: python -m benchmarks.policies [RUN...]"""

import sys

import rss_jax
from benchmarks import common
from rss_jax import cli

_SHOWN = "safe_rate", "success_rate", "recovery_rate", "in_target_share", "velocity_error", "trot_share"
_OVERRIDES = {"go2_walker_flat": {"command": [1, 0, 0]}}


def main(names: list[str]) -> None:
    cli.keep_compiled_programs()
    print(common.hardware())
    rows = [["run", "back end", *(name.replace("_", " ") for name in _SHOWN), "safe: zero, random action"]]
    for name in names:
        run = rss_jax.load(name)
        for backend in "lanes", "mujoco":
            scores = run.evaluate(backend=backend, env_overrides=_OVERRIDES.get(run.config.run.task))
            cells = [common.with_interval(scores, key) if key in scores else "" for key in _SHOWN]
            baselines = ", ".join(f"{baseline['safe_rate']:.3f}" for baseline in scores["baselines"].values())
            rows.append([run.directory.path.name, backend, *cells, baselines])
    common.print_table(rows)


if __name__ == "__main__":
    main(sys.argv[1:] or ["go2_stabilize", "go2_locomote", "go2_walker_flat"])
