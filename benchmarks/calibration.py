"""How often a certificate's bound is broken, and how timid it is: python -m benchmarks.calibration"""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks import common
from benchmarks.ground_truth import trained
from rss_jax import cli
from rss_jax.filters.actors import Viewer
from rss_jax.filters.calibration import Plan, calibrate
from rss_jax.filters.design import Design
from rss_jax.filters.settings import ShieldSettings
from rss_jax.learners.attacks import random_script
from rss_jax.learners.evaluation import Scorer

_CALIBRATIONS, _TRUTH_EPISODES, _PLAN = 200, 20_000, Plan.of(risk=0.05, confidence=0.9)


def topple(observation: jax.Array) -> jax.Array:
    return jnp.ones((len(observation), 1))


def main() -> None:
    cli.keep_compiled_programs()
    print(common.hardware())
    model = trained("SafetyPPO", "pendulum", {})
    task, settings = model.env.task, ShieldSettings(attacker_steps=500_000, fit_steps=2_000_000)
    force, attack = task.system.force_max, random_script(task.system.disturbance_size)
    design = Design("value", settings, task, Viewer.of(model.policy, task), task.spec.margin_fn, topple).learnt(force)
    few, many = (Scorer(design.closed_loop(0.0), model.env.resized(n)) for n in (_PLAN.episodes, _TRUTH_EPISODES))

    def trial(number: int, threshold: float, stream: int, limit: int) -> int:
        return few.of(design.closed_loop(threshold)).play(attack, force, "policy", stream + 10 * number, limit).failures

    @functools.cache
    def true_risk(threshold: float) -> float:
        return many.of(design.closed_loop(threshold)).play(attack, force).failures / _TRUTH_EPISODES

    shown = [calibrate(functools.partial(trial, i), _PLAN, *design.thresholds) for i in range(_CALIBRATIONS)]
    risks = np.array([true_risk(each.threshold) for each in shown if each])
    print(
        f"Of {_CALIBRATIONS} calibrations for a risk of {_PLAN.risk} at a confidence of {_PLAN.confidence}, "
        f"{len(risks)} gave a certificate and {(risks > _PLAN.risk).sum()} broke its bound. The median true risk is "
        f"{np.median(risks):.4f}, each from {_TRUTH_EPISODES:,} other episodes."
    )


if __name__ == "__main__":
    main()
