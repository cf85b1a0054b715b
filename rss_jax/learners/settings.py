"""The learners' settings, and the schedules that follow from them. Nothing here loads JAX."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal

import msgspec

from rss_jax.errors import InputError
from rss_jax.settings import Count, Fraction, NonNegative, Positive, Steps, checked, convert, described

Activation = Literal["tanh", "relu", "elu"]
Layers = Annotated[tuple[Annotated[int, msgspec.Meta(ge=1, le=8192)], ...], msgspec.Meta(max_length=16)]
Discount = Annotated[float, msgspec.Meta(ge=0, lt=1)]

ALIASES = {"lr": "learning_rate", "std_floor": "min_std", "std_ceil": "max_std", "qf_net": "critic_net"}
_POLICY_KWARGS = {
    "log_std_init": Annotated[float, msgspec.Meta(ge=-20, le=20)],
    "net_arch": Layers | dict[Literal["pi", "vf", "qf"], Layers],
}


def _ramp(start: float, end: float, progress: float, span: float) -> float:
    return end if progress >= span else start + progress / span * (end - start)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """What both families have. Every default in this module yields to a task's recipe."""

    problem: Literal["avoid", "reach-avoid", "reach-stay", "reward"] | None = described(
        None, "what is maximised; by default, all that the task defines"
    )
    timeouts: Literal["bootstrap", "terminal"] = described("bootstrap", "how a step at the time limit is valued")
    horizon: Count | None = described(None, "a shorter time limit for training, so that spawns are met more often")
    long_share: Fraction = described(0.0, "with horizon: the share of worlds that keep the task's own time limit")
    terminal_type: Literal["all", "g"] = described("all", "a last step is worth min(l, g), or g")
    failure_value: Annotated[float, msgspec.Meta(le=0)] = described(-3.0, "the most that a failure is worth")
    success_value: NonNegative = described(1.0, "the least that l counts for, where success ends an episode")
    gamma: Discount = described(0.99, "the discount at the start")
    gamma_end: Discount = described(0.9999, "the discount that annealing leads to")
    gamma_schedule: Literal["step", "geometric", "off"] = described("step", "how the discount of a margin anneals")

    net: Layers = described((128, 128), "the actor's hidden layers, such as 128,128")
    critic_net: Layers | None = described(None, "the critic's hidden layers, if they differ")
    activation: Activation = described("relu", "of the hidden layers")
    init_std: Positive = described(0.3, "of the exploration noise, in units of action")
    min_std: Positive = described(0.01, "the floor of that noise")
    std_anneal_frac: Fraction = described(0.0, "the floor falls from init_std to min_std over this share of training")
    max_std: Positive = described(1.0, "its ceiling")
    normalize_obs: bool = described(True, "standardise observations with running statistics")
    norm_freeze_steps: Steps = described(5_000_000, "how long a warm start keeps its statistics fixed")

    n_steps: Count = described(24, "steps of each world in an iteration")
    batch_size: Count = described(2048, "samples in a minibatch")
    learning_rate: Positive = described(1e-3, "Adam's rate")
    final_lr_factor: Fraction = described(0.1, "the rate falls linearly to this share of itself")
    max_grad_norm: Positive = described(1.0, "the limit on each network's gradient norm")

    def __post_init__(self) -> None:
        if self.min_std > self.max_std:
            raise InputError(f"min_std ({self.min_std}) cannot exceed max_std ({self.max_std}).")

    def min_std_at(self, progress: float) -> float:
        start = min(max(self.init_std, self.min_std), self.max_std)
        return _ramp(start, self.min_std, progress, self.std_anneal_frac)

    def gamma_at(self, progress: float) -> float:
        """Step: 1 - γ shrinks tenfold after each fifth of training. Geometric: it shrinks smoothly, until half way."""
        if self.gamma_schedule == "off" or self.problem == "reward" or self.gamma >= self.gamma_end:
            return self.gamma
        if self.gamma_schedule == "step":
            return min(self.gamma_end, 1 - (1 - self.gamma) * 0.1 ** math.floor(progress / 0.2))
        return 1 - (1 - self.gamma) * ((1 - self.gamma_end) / (1 - self.gamma)) ** min(progress / 0.5, 1.0)


@dataclasses.dataclass(frozen=True, kw_only=True)
class PPOSettings(Settings):
    returns: Literal["nested", "additive"] = described("nested", "the λ-return; nested respects min and max")
    gae_lambda: Fraction = described(0.9, "λ")
    n_epochs: Count = described(2, "passes over each rollout")
    adaptive_lr: bool = described(False, "steer the rate so that an update's KL divergence nears desired_kl")
    desired_kl: Positive = described(0.01, "see adaptive_lr")
    target_kl: Positive | None = described(None, "stop an update once its KL divergence passes 1.5 times this")
    clip_range: Positive = described(0.2, "PPO's ε")
    ent_coef: NonNegative = described(0.0, "the weight of the entropy bonus")
    vf_coef: NonNegative = described(0.5, "the weight of the critic's loss")


@dataclasses.dataclass(frozen=True, kw_only=True)
class SACSettings(Settings):
    # A safe state's value moves by only 1 - γ at each update of the target, so γ must start low.
    gamma: Discount = 0.9
    gamma_end: Discount = 0.99  # nearer 1, all actions look alike, and the actor stops heading for the target
    gamma_schedule: Literal["step", "geometric", "off"] = "geometric"
    batch_size: Count = 512
    buffer_size: Count = described(262_144, "transitions that are kept for replay")
    gradient_steps: Count = described(2, "updates for each step that all worlds take")
    learning_starts: Steps = described(10_000, "steps of uniformly random actions before the first update")
    tau: Fraction = described(0.05, "how far the target critics move to the critics in an update")
    init_alpha: Positive = described(0.01, "the temperature at the start; it is steered from there")
    min_alpha: Positive = described(1e-4, "the floor of the temperature")


@dataclasses.dataclass(frozen=True, kw_only=True)
class GameSettings:
    """The second player. Forces are shares of the task's `force_max`."""

    force_start: NonNegative = described(0.16, "the force at the start, as a share of force_max")
    force_end: NonNegative = described(1.0, "the force that the ramp leads to; above 1 it buys a margin")
    force_ramp_frac: Fraction = described(0.55, "the share of training that the ramp takes")
    generations: Count = described(3, "attackers that are trained in turn; with many, none grows strong")
    league_size: Annotated[int, msgspec.Meta(ge=1, le=64)] = described(2, "earlier attackers that stay in play")
    league_share: Fraction = described(0.125, "of the worlds, for the league")
    scripted_share: Fraction = described(0.25, "of the worlds, for scripted attacks and for calm")
    dstb_goal: Literal["opposite", "failure"] = described(
        "opposite", "PPO's attacker minimises the control's value, or only the lowest g"
    )
    dstb_net: Layers = described((64, 64), "the attacker's hidden layers")
    dstb_lr: Positive = described(2e-3, "the attacker's rate")
    dstb_epochs: Count = described(2, "the passes of PPO's attacker over each rollout: its clock")

    def __post_init__(self) -> None:
        if self.league_share + self.scripted_share >= 1:
            raise InputError("league_share and scripted_share must add up to less than 1, or no attacker can learn.")

    def force_at(self, progress: float) -> float:
        return _ramp(self.force_start, self.force_end, progress, self.force_ramp_frac)

    def attacker(self, control: Settings) -> PPOSettings:
        """The attacker's own settings. Its noise has a high floor, as one that stops exploring stops finding faults."""
        shared = {field.name: getattr(control, field.name) for field in dataclasses.fields(Settings)}
        own: dict[str, Any] = {
            "net": self.dstb_net, "critic_net": None, "learning_rate": self.dstb_lr, "n_epochs": self.dstb_epochs,
            "init_std": 0.6, "min_std": 0.35, "max_std": 1.0, "normalize_obs": True, "final_lr_factor": 1.0,
            "std_anneal_frac": 0.0,
        }  # fmt: skip
        own["problem"] = "avoid" if self.dstb_goal == "failure" else control.problem
        return PPOSettings(**shared | own)


def canonical(values: Mapping[str, Any]) -> dict[str, Any]:
    """Settings under our names, given any of the spellings that Robot Safety Sandbox's users know."""
    values = dict(values)

    def respell(name: str, value: Any) -> None:
        if name in values:
            raise InputError(f"{name} is given twice, under two of its names.")
        values[name] = value

    for alias in ALIASES.keys() & values.keys():
        respell(ALIASES[alias], values.pop(alias))
    if any([values.pop(name, False) for name in ("normalize_reward", "norm_reward", "normalize_g")]):  # noqa: C419
        raise InputError("g is never normalised: the zero level of the value is what tells safe from unsafe.")
    if "gamma_anneal" in values:
        respell("gamma_schedule", values.pop("gamma_anneal"))
    if isinstance(values.get("gamma_schedule"), bool):  # YAML reads `off` as false
        values["gamma_schedule"] = "step" if values["gamma_schedule"] else "off"
    nested = convert("policy_kwargs", values.pop("policy_kwargs", None) or {}, dict[str, Any])
    for name, value in checked(_POLICY_KWARGS, nested, "key of policy_kwargs").items():
        if name == "log_std_init":
            respell("init_std", math.exp(value))
        else:
            for part, layers in (value if isinstance(value, dict) else {"pi": value}).items():
                respell("net" if part == "pi" else "critic_net", layers)
    for name in ("net", "critic_net", "dstb_net"):
        if isinstance(values.get(name), str | int):
            values[name] = [width.strip() for width in str(values[name]).split(",")]
    return values
