"""Where the files of a run are."""

import contextlib
import dataclasses
import itertools
import pathlib
import shlex
from collections.abc import Iterator

import filelock

from rss_jax.errors import InputError, unknown

SHIPPED = pathlib.Path(__file__).parents[1] / "policies"
_KEPT_CHECKPOINTS = 2


@dataclasses.dataclass(frozen=True)
class RunDirectory:
    path: pathlib.Path

    config = property(lambda self: self.path / "config.yaml")
    policy = property(lambda self: self.path / "policy.npz")
    attacker = property(lambda self: self.path / "attacker.npz")
    metrics = property(lambda self: self.path / "metrics.jsonl")
    evaluation = property(lambda self: self.path / "evaluation.json")
    report = property(lambda self: self.path / "report.html")
    certificate = property(lambda self: self.path / "certificate.json")
    checkpoint_folder = property(lambda self: self.path / "checkpoints")

    @staticmethod
    def find(run: str | pathlib.Path) -> RunDirectory:
        """A run directory, or else the shipped policy of that name."""
        path, shipped = pathlib.Path(run).expanduser(), [folder.name for folder in SHIPPED.glob("*")]
        if RunDirectory(path).config.is_file():
            return RunDirectory(path)
        if str(run) in shipped:
            return RunDirectory(SHIPPED / run)
        if path.exists():
            raise InputError(f"{run} is not a run: a run is a directory that holds config.yaml.")
        raise unknown("run or shipped policy", str(run), [*shipped, *map(str, path.parent.glob("*/"))])

    @staticmethod
    def numbered(name: str) -> RunDirectory:
        """A new directory under runs/. Making it is the test, so two processes never take the same."""
        for number in itertools.count(1):
            path = pathlib.Path("runs", f"{name}_{number}")
            path.parent.mkdir(exist_ok=True)
            with contextlib.suppress(FileExistsError):
                path.mkdir()
                break
        return RunDirectory(path)

    @property
    def is_shipped(self) -> bool:
        return self.path.resolve().parent == SHIPPED.resolve()

    @property
    def resume_command(self) -> str:
        return f"python -m rss_jax.train --resume {shlex.quote(str(self.path))}"

    def require_unused(self) -> None:
        if self.path.is_file():
            raise InputError(f"{self.path} is a file. --out takes a directory.")
        if self.certificate.exists():
            raise InputError(f"{self.path} already holds a certificate. Choose another --out.")
        for path in self.config, self.policy, self.metrics, self.evaluation, self.report, self.checkpoint_folder:
            if path.exists():
                raise InputError(
                    f"{self.path} already holds a run ({path.name} is there). Choose another --out, "
                    f"or continue it with: {self.resume_command}"
                )

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = filelock.FileLock(self.path / ".lock").acquire(blocking=False)
        except filelock.Timeout:
            raise InputError(f"Another process is training in {self.path}.") from None
        with lock:
            yield

    def checkpoint_at(self, steps: int) -> pathlib.Path:
        return self.checkpoint_folder / f"step_{steps:014d}.npz"

    def checkpoints(self) -> list[pathlib.Path]:
        """Oldest first."""
        return sorted(self.checkpoint_folder.glob(f"step_{'[0-9]' * 14}.npz"))

    def drop_old_checkpoints(self) -> None:
        for path in self.checkpoints()[:-_KEPT_CHECKPOINTS]:
            path.unlink()
