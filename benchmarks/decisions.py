"""The time of one decision for one Go2, as a robot's loop would call it: python -m benchmarks.decisions"""

import dataclasses
import time

import jax
import numpy as np

import rss_jax
from benchmarks import common
from rss_jax import cli
from rss_jax.filters.settings import KINDS, ROLLOUT_KINDS
from rss_jax.learners.evaluation import Scorer
from rss_jax.runs.shielded import Nominal, new_design
from rss_jax.tasks.env import TensorEnv

_STEPS = 1000


def main() -> None:
    cli.keep_compiled_programs()
    print(common.hardware())
    fallback, walker = rss_jax.load("go2_catch_adv"), Nominal.named("go2_walker_flat")
    # A decision takes as long whatever the weights are, so they are barely trained.
    design = new_design(fallback, "value", walker, attacker_steps=1, fit_steps=1).learnt(50)
    walk = [each.worlds for each in Scorer(design.nominal, TensorEnv(design.world, 1)).steps()]
    inputs = [(seen := w.observation(design.world), design.nominal(seen), w.state) for w in walk]
    rows = [["shield", "median, ms", "99th percentile, ms"]]
    for kind in KINDS:
        shield, seconds = dataclasses.replace(design, kind=kind).shield(0.0), []
        decide, memory = jax.jit(shield.decide), shield.start(seen)
        for step in range(_STEPS):
            observation, action, state = inputs[step % len(inputs)]
            start = time.perf_counter()
            decision, memory = decide(memory, observation, action, None if kind in ("value", "qcbf") else state)
            np.asarray(decision.action)
            seconds.append(time.perf_counter() - start)
        period = design.settings.delay if kind in ROLLOUT_KINDS else 1  # only these steps simulate
        rows.append([kind, *(f"{1e3 * x:.3f}" for x in np.percentile(seconds[::period][1:], [50, 99]))])
    common.print_table(rows)


if __name__ == "__main__":
    main()
