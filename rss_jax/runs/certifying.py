"""Calibrating a shield on whole episodes, and writing its folder."""

import dataclasses
import functools
import json
from typing import Any

import jax
import msgspec

from rss_jax import storage
from rss_jax.filters.calibration import Plan, Tested, calibrate, search
from rss_jax.filters.design import Design, Say
from rss_jax.kernels.intervals import upper_bound
from rss_jax.learners.attacks import Attack, Attackers
from rss_jax.learners.evaluation import Scorer
from rss_jax.runs.certificate import Certificate, Conditions, sha256
from rss_jax.runs.config import FORMAT_VERSION, AttackKind
from rss_jax.runs.directory import RunDirectory
from rss_jax.runs.run import Run
from rss_jax.runs.shielded import Nominal, fixed_attack
from rss_jax.settings import annotations
from rss_jax.tasks.env import TensorEnv


@dataclasses.dataclass(frozen=True)
class Calibration:
    design: Design
    env: TensorEnv
    plan: Plan
    attack_name: str
    attack: Attack | None
    force: float
    shown: Tested | None
    intervention_rates: dict[float, float]  # by threshold, in its latest trial

    @staticmethod
    def of(
        design: Design, env: TensorEnv, plan: Plan, attack: AttackKind, force: float, say: Say, **red_team: Any
    ) -> Calibration:
        scorer, rates = Scorer(design.closed_loop(0.0), env), {}

        def trial(played: Attack | None, threshold: float, stream: int, limit: int) -> int:
            say(f"threshold {threshold:.4g}: playing {plan.episodes:,} episodes")
            episodes = scorer.of(design.closed_loop(threshold)).play(played, force, "policy", stream, limit)
            rates[threshold] = scorer.summary(episodes).get("intervention_rate", 0.0)
            return episodes.failures

        name, played = str(attack), fixed_attack(design.world, attack)
        if attack == "fresh":  # attackers need a threshold to train against, and the threshold depends on them
            expected = Attackers.of(*design.attackers) if design.attackers else None
            passed = search(functools.partial(trial, expected), plan.allowed, *design.thresholds)
            first = passed[-1].threshold if passed else design.thresholds[1]
            name, played = design.red_team(first, env.resized(1000), force, say=say, **red_team).worst_attack()
            name += f", the worst that the red team found at threshold {first:.4g}"
        shown = calibrate(functools.partial(trial, played), plan, *design.thresholds)
        return Calibration(design, env, plan, name, played, force, shown, rates)

    def save(self, directory: RunDirectory, run: Run, nominal: Nominal) -> Certificate:
        """The certificate is written last, so a folder that has one is whole."""
        assert self.shown is not None
        design, plan, world, (threshold, failures) = self.design, self.plan, self.env.task, self.shown
        paths = {"fallback.npz": run.directory.policy} | (
            {f"nominal{nominal.file.suffix}": nominal.file} if nominal.file else {}
        )
        for name, source in paths.items():
            with storage.replacing(directory.path / name) as file:
                file.write(source.read_bytes())
        policies = {f"expected_{i}.npz": policy for i, policy in enumerate(design.attackers)}
        if isinstance(self.attack, Attackers):
            policies["attack.npz"] = jax.tree.map(lambda x: x[0], self.attack.policies)
        for name, policy in policies.items():
            policy.save(directory.path / name)
        header = {
            "shield": design.kind, "threshold": threshold, "settings": vars(design.settings),
            "fallback_task": run.config.run.task,
        }  # fmt: skip
        storage.write_arrays(directory.path / "shield.npz", "shield", header, design.critic and design.critic.weights)

        system = {
            name: getattr(world.system, name)
            for name in annotations(world.spec.cfg_builder)
            if hasattr(world.system, name)
        }
        conditions = Conditions(
            world.spec.task_id, world.overrides, system, world.episode_steps, self.env.batch.backend, self.env.seed,
            nominal.name, self.attack_name, self.force,
        )  # fmt: skip
        certificate = Certificate(
            FORMAT_VERSION, design.kind, threshold, plan.risk, plan.confidence, plan.episodes, failures,
            upper_bound(failures, plan.episodes, plan.confidence), self.intervention_rates[threshold], conditions,
            {name: sha256(directory.path / name) for name in ("shield.npz", *paths, *policies)},
        )  # fmt: skip
        storage.write_text(directory.certificate, json.dumps(msgspec.to_builtins(certificate), indent=2) + "\n")
        return certificate
