"""A calibrated shield on disk: copies of all its weights, and a claim that is tied to them by their hashes."""

import codecs
import dataclasses
import hashlib
import pathlib
from typing import Any

import jax
import msgspec
from jax import Array

from rss_jax import storage
from rss_jax.errors import InputError
from rss_jax.filters import actors
from rss_jax.filters.critic import Critic
from rss_jax.filters.design import Design
from rss_jax.filters.settings import CRITIC_KINDS, ShieldSettings
from rss_jax.filters.shield import Actor, Shield
from rss_jax.learners.policy import Policy
from rss_jax.runs.config import FORMAT_VERSION
from rss_jax.runs.directory import RunDirectory
from rss_jax.runs.run import Run
from rss_jax.runs.shielded import Nominal
from rss_jax.settings import build
from rss_jax.tasks.registry import make, spec
from rss_jax.tasks.task import Task

_LARGEST_CERTIFICATE = 1_000_000  # bytes


class Conditions(msgspec.Struct):
    """The bound holds for episodes that are drawn in this way, and for no others."""

    task: str
    env_overrides: dict[str, Any]
    randomisation: dict[str, Any]  # every setting of the system, defaults included
    horizon: int  # steps in an episode
    backend: str
    seed: int
    nominal: str
    attack: str
    force: float


class Certificate(msgspec.Struct):
    version: int
    shield: str
    threshold: float
    risk: float
    confidence: float
    episodes: int
    failures: int
    upper_bound: float  # from that one test alone
    intervention_rate: float  # in that test. Near 1, the bound is only the fallback's
    conditions: Conditions
    sha256: dict[str, str]

    def __str__(self) -> str:
        c = self.conditions
        overrides = "".join(f", {name}={value}" for name, value in c.env_overrides.items())
        attack = "no attack" if c.attack == "none" else f"the attack '{c.attack}' at a force of {c.force:g}"
        return (
            f"With {100 * self.confidence:g}% confidence, the {self.shield} shield at threshold {self.threshold:.4g} "
            f"fails at most {self.risk:g} of episodes: {self.failures} of {self.episodes:,} failed.\n"
            f"It changed the action on {self.intervention_rate:.1%} of steps.\n"
            f"That holds for {c.nominal} on {c.task}{overrides}, for {c.horizon} steps on {c.backend}, with {attack}."
        )


@dataclasses.dataclass(frozen=True)
class Certified:
    folder: pathlib.Path
    certificate: Certificate
    design: Design

    @property
    def shield(self) -> Shield:
        return self.design.shield(self.certificate.threshold)

    def require_fallback(self, run: Run) -> None:
        if sha256(run.directory.policy) != self.certificate.sha256["fallback.npz"]:
            raise InputError(f"{self.folder} was certified with other weights than those of {run.directory.path.name}.")


def sha256(path: pathlib.Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _read_certificate(folder: pathlib.Path) -> Certificate:
    path = RunDirectory(folder).certificate
    if not path.is_file():
        raise InputError(f"{folder} is not a folder that certify wrote: it has no {path.name}.")
    with path.open("rb") as file:
        text = file.read(_LARGEST_CERTIFICATE).removeprefix(codecs.BOM_UTF8)
    try:
        certificate = msgspec.json.decode(text, type=Certificate)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InputError(f"{path} is damaged: {error}.") from None
    if certificate.version > FORMAT_VERSION:
        raise InputError(f"{path} has format {certificate.version}, which needs a newer rss_jax.")
    for name in {"shield.npz", "fallback.npz", *certificate.sha256}:
        if name != pathlib.Path(name).name or sha256(folder / name) != certificate.sha256.get(name):
            raise InputError(f"{folder / name} is not the file that was certified.")
    return certificate


def load_shield(
    folder: str | pathlib.Path, nominal: str | None = None, world: Task | None = None,
    env_overrides: dict[str, Any] | None = None,
) -> Certified:  # fmt: skip
    """Opens what `certify` wrote, by default in its own world and around its own nominal controller.

    The bound holds only for those. A nominal `module:function` must be named again, as a file never imports code.
    """
    folder = pathlib.Path(folder).expanduser()
    certificate = _read_certificate(folder)
    header, arrays = storage.read_arrays(folder / "shield.npz", "shield")
    if (header["shield"], header["threshold"]) != (certificate.shield, certificate.threshold):
        raise InputError(f"The certificate in {folder} has been edited: it does not describe shield.npz.")
    home = make(certificate.conditions.task, **certificate.conditions.env_overrides | (env_overrides or {}))
    world = world or home
    actors.require_same_robot(world, home)
    fallback, critic = actors.Viewer.of(Policy.load(folder / "fallback.npz"), world), None
    if certificate.shield in CRITIC_KINDS:
        template = jax.eval_shape(Critic.new, fallback, jax.random.key(0)).weights
        critic = Critic(fallback, storage.fill_tree(template, arrays, folder / "shield.npz"))
    attackers = tuple(Policy.load(folder / name) for name in certificate.sha256 if name.startswith("expected_"))
    if world.term_sizes != home.term_sizes and attackers and certificate.shield in ("rcbf", "gameplay"):
        raise InputError(f"The attackers that {folder} expects cannot read the state of {world.spec.task_id}.")
    actor = (
        Nominal.named(nominal).actor(world) if nominal else _stored_nominal(folder, certificate, world, world is home)
    )
    settings, margins = build(ShieldSettings, header["settings"], "setting"), spec(header["fallback_task"]).margin_fn
    design = Design(certificate.shield, settings, world, fallback, margins, actor, critic, attackers)
    return Certified(folder, certificate, design)


def _stored_nominal(folder: pathlib.Path, certificate: Certificate, world: Task, at_home: bool) -> Actor:
    if at_home and "nominal.npz" in certificate.sha256:
        return actors.Viewer.of(Policy.load(folder / "nominal.npz"), world)
    if at_home and "nominal.onnx" in certificate.sha256:
        return actors.onnx_actor(folder / "nominal.onnx", world)

    def missing(observation: Array) -> Array:
        raise InputError(f"Name the nominal controller again: --nominal {certificate.conditions.nominal}")

    return missing  # a shield that is handed its actions never calls it
