"""The main job: train, with logs and checkpoints, then evaluate and report."""

import contextlib
import dataclasses
import json
import signal
import time
from collections.abc import Callable, Iterator
from typing import Any

from rss_jax import storage
from rss_jax.errors import InputError
from rss_jax.filters.shield import Shield
from rss_jax.learners.evaluation import Scores
from rss_jax.learners.families import LEARNERS
from rss_jax.learners.model import Learner
from rss_jax.learners.policy import Policy
from rss_jax.runs import report
from rss_jax.runs.certificate import load_shield
from rss_jax.runs.config import Config
from rss_jax.runs.directory import RunDirectory
from rss_jax.runs.logs import Record, logging_from, read_records
from rss_jax.runs.run import score
from rss_jax.tasks.env import TensorEnv
from rss_jax.tasks.registry import make


@contextlib.contextmanager
def _deferred_interrupts() -> Iterator[list[int]]:
    """Collects the first Ctrl-C or SIGTERM, so that an iteration can end and be saved. A second acts at once."""
    received: list[int] = []

    def restore() -> None:
        for number, handler in previous.items():
            signal.signal(number, handler)

    def note(number: int, _: Any) -> None:
        received.append(number)
        restore()

    previous = {number: signal.signal(number, note) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield received
    finally:
        restore()


class Job:
    """Making one checks every input and writes nothing."""

    def __init__(self, config: Config, resumed: RunDirectory | None = None) -> None:
        run = config.run
        if run.backend == "mujoco":
            raise InputError("The mujoco back end is the independent judge, so it is for evaluate only.")
        if run.reset_log_std and not run.load:
            raise InputError("reset_log_std applies to a warm start. Give --load, or set --init-std.")
        env = TensorEnv(make(run.task, **run.env_overrides), run.num_envs, run.backend, run.seed, run.adversary)
        self._evaluation_env = env.resized(run.eval_episodes)
        shield = None
        if run.shield:
            certified = load_shield(run.shield, world=env.task)
            shield, run = certified.shield, dataclasses.replace(run, shield=str(certified.folder.resolve()))
        if resumed and resumed.checkpoints():
            self.model = _restore(resumed, config, env, shield)
        else:
            self.model = LEARNERS[run.family]("MlpPolicy", env, shield=shield, **config.learner_values)
            if run.load:
                source = RunDirectory.find(run.load)
                self.model.warm_start(Policy.load(source.policy), run.reset_log_std)
                run = dataclasses.replace(
                    run, load=source.path.name if source.is_shipped else str(source.path.resolve())
                )
        run = dataclasses.replace(run, env_overrides=env.task.overrides)
        self.config = Config(run, self.model.settings, self.model.game_settings)

    def train(self, directory: RunDirectory, on_record: Callable[[Record], None]) -> bool:
        """Returns whether training finished. If it was interrupted, it is saved."""
        model, run = self.model, self.config.run
        storage.write_text(directory.config, self.config.to_yaml())
        with _deferred_interrupts() as interrupts, logging_from(directory, model.num_timesteps) as log:
            earlier = read_records(directory)
            saved = ticked = time.monotonic()
            origin, steps = ticked - (earlier[-1]["time/seconds"] if earlier else 0), model.num_timesteps
            for record in model.iterations(run.steps):
                now = time.monotonic()
                record |= {
                    "time/seconds": now - origin,
                    "time/steps_per_second": (model.num_timesteps - steps) / (now - ticked),
                }
                ticked, steps = now, model.num_timesteps
                log(record)
                on_record(record)
                if interrupts:
                    break
                if now - saved > run.checkpoint_seconds:
                    self._save(directory)
                    saved = now
            self._save(directory)
        return not interrupts

    def _save(self, directory: RunDirectory) -> None:
        for outdated in directory.evaluation, directory.report:  # they describe earlier weights
            outdated.unlink(missing_ok=True)
        directory.checkpoint_folder.mkdir(exist_ok=True)
        self.model.save(directory.checkpoint_at(self.model.num_timesteps))
        self.model.policy.save(directory.policy)
        if self.model.attacker:
            self.model.attacker.save(directory.attacker)
        directory.drop_old_checkpoints()

    def evaluate(self, directory: RunDirectory) -> Scores:
        scores = score(self.model.policy, self._evaluation_env)
        storage.write_text(directory.evaluation, json.dumps(scores, indent=2) + "\n")
        description = self.model.env.task.spec.description
        storage.write_text(
            directory.report, report.render(description, self.config.to_yaml(), read_records(directory), scores)
        )
        return scores


def _restore(directory: RunDirectory, config: Config, env: TensorEnv, shield: Shield | None) -> Learner:
    *older, latest = directory.checkpoints()
    try:
        model = LEARNERS[config.run.family].load(latest, env, shield)
    except InputError as error:
        way_out = f"from {older[-1].name}" if older else "from the start"
        raise InputError(f"{error} Move that file away, and --resume will go on {way_out}.") from None
    stored = Config(config.run, model.settings, model.game_settings).learner_values
    if edited := [name for name, value in config.learner_values.items() if value != stored.get(name)]:
        raise InputError(
            f"{directory.config} and the checkpoint disagree on {', '.join(edited)}. Use --load to change settings."
        )
    return model
