"""A learner's settings, and the schedules that follow from them. Nothing here loads JAX."""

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

ALIASES = {"lr": "learning_rate", "std_floor": "min_std", "std_ceil": "max_std"}
_POLICY_KWARGS = {
    "log_std_init": Annotated[float, msgspec.Meta(ge=-20, le=20)],
    "net_arch": Layers | dict[Literal["pi", "vf"], Layers],
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class PPOSettings:
    """The defaults here yield to a task's recipe."""

    problem: Literal["avoid", "reach-avoid", "reach-stay", "reward"] | None = described(
        None, "what is maximised; by default, all that the task defines"
    )
    returns: Literal["nested", "additive"] = described("nested", "the λ-return; nested respects min and max")
    timeouts: Literal["bootstrap", "terminal"] = described("bootstrap", "how a step at the time limit is valued")
    terminal_type: Literal["all", "g"] = described("all", "a last step is worth min(l, g), or g")
    failure_value: Annotated[float, msgspec.Meta(le=0)] = described(-3.0, "the most that a failure is worth")
    gamma: Discount = described(0.99, "the discount at the start")
    gamma_end: Discount = described(0.9999, "the discount that annealing leads to")
    gamma_schedule: Literal["step", "geometric", "off"] = described("step", "how the discount of a margin anneals")
    gae_lambda: Fraction = described(0.95, "λ")

    net: Layers = described((128, 128), "the actor's hidden layers, such as 128,128")
    critic_net: Layers | None = described(None, "the critic's hidden layers, if they differ")
    activation: Activation = described("tanh", "of the hidden layers")
    init_std: Positive = described(0.3, "of the exploration noise, in units of action")
    min_std: Positive = described(0.01, "the floor of that noise")
    max_std: Positive = described(1.0, "its ceiling")
    normalize_obs: bool = described(True, "standardise observations with running statistics")
    norm_freeze_steps: Steps = described(5_000_000, "how long a warm start keeps its statistics fixed")

    n_steps: Count = described(32, "steps of each world in a rollout")
    batch_size: Count = described(4096, "samples in a minibatch")
    n_epochs: Count = described(2, "passes over each rollout")
    learning_rate: Positive = described(1e-3, "Adam's rate")
    final_lr_factor: Fraction = described(1.0, "the rate falls linearly to this share of itself")
    adaptive_lr: bool = described(False, "steer the rate so that an update's KL divergence nears desired_kl")
    desired_kl: Positive = described(0.01, "see adaptive_lr")
    target_kl: Positive | None = described(None, "stop an update once its KL divergence passes 1.5 times this")
    clip_range: Positive = described(0.2, "PPO's ε")
    ent_coef: NonNegative = described(0.0, "the weight of the entropy bonus")
    vf_coef: NonNegative = described(0.5, "the weight of the critic's loss")
    max_grad_norm: Positive = described(1.0, "the limit on each network's gradient norm")

    def __post_init__(self) -> None:
        if self.min_std > self.max_std:
            raise InputError(f"min_std ({self.min_std}) cannot exceed max_std ({self.max_std}).")

    def gamma_at(self, progress: float) -> float:
        """Step: 1 - γ shrinks tenfold after each fifth of training. Geometric: it shrinks smoothly, until half way."""
        if self.gamma_schedule == "off" or self.problem == "reward" or self.gamma >= self.gamma_end:
            return self.gamma
        if self.gamma_schedule == "step":
            return min(self.gamma_end, 1 - (1 - self.gamma) * 0.1 ** math.floor(progress / 0.2))
        return 1 - (1 - self.gamma) * ((1 - self.gamma_end) / (1 - self.gamma)) ** min(progress / 0.5, 1.0)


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
                respell({"pi": "net", "vf": "critic_net"}[part], layers)
    for name in ("net", "critic_net"):
        if isinstance(values.get(name), str | int):
            values[name] = [width.strip() for width in str(values[name]).split(",")]
    return values
