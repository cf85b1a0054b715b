"""The usual shields. Each is a fallback with one choice of monitor and intervention."""

from collections.abc import Callable

from jax import Array
from jax.typing import ArrayLike

from rss_jax.filters.imagination import Model, RolloutMonitor
from rss_jax.filters.interventions import Blocks, Project, Switch
from rss_jax.filters.monitors import BarrierMonitor, CriticMonitor, LookaheadMonitor
from rss_jax.filters.settings import ShieldSettings
from rss_jax.filters.shield import Actor, Shield
from rss_jax.learners.controller import as_tree

Q = Callable[[Array, Array], Array]  # from observations and actions to avoid values, at the worst disturbance

_DEFAULT = ShieldSettings()


class ValueShield(Shield):
    """Passes an action whose Q is at least the threshold. The other arguments are those of `Switch`."""

    def __init__(
        self, fallback: Actor, q: Q, threshold: ArrayLike = 0.0, *, hysteresis: float = 0.0, latch: int = 0,
        may_release: Callable[[Array], Array] | None = None,
    ) -> None:  # fmt: skip
        s = ShieldSettings.of("value", {"hysteresis": hysteresis, "latch": latch})
        super().__init__(fallback, CriticMonitor(as_tree(q), threshold), Switch(s.hysteresis, s.latch, may_release))


class QCBFFilter(Shield):
    """The nearest action with Q - ε >= κ (V - ε). It needs no model."""

    def __init__(self, fallback: Actor, q: Q, threshold: ArrayLike = 0.0, *, kappa: float = _DEFAULT.kappa) -> None:
        monitor = CriticMonitor(as_tree(q), threshold, ShieldSettings.of("qcbf", {"kappa": kappa}).kappa)
        super().__init__(fallback, monitor, Project())


class RCBFFilter(Shield):
    """As `QCBFFilter`, with V after one simulated step in place of Q."""

    def __init__(
        self, fallback: Actor, model: Model, value: Callable[[Array], Array], threshold: ArrayLike = 0.0, *,
        kappa: float = _DEFAULT.kappa,
    ) -> None:  # fmt: skip
        monitor = LookaheadMonitor(model, as_tree(value), threshold, ShieldSettings.of("rcbf", {"kappa": kappa}).kappa)
        super().__init__(fallback, monitor, Project(rounds=2))


class CBFFilter(Shield):
    """The classic filter, for a control-affine model and barriers of your own. See `BarrierMonitor`."""

    def __init__(
        self, fallback: Actor, dynamics: Callable[[Array, Array], Array], barrier: Callable[[Array], Array],
        rate: ArrayLike = 1.0,
    ) -> None:  # fmt: skip
        super().__init__(fallback, BarrierMonitor(as_tree(dynamics), as_tree(barrier), rate), Project(rounds=1))


class RolloutShield(Shield):
    """Lets the nominal controller act for `delay` steps if the fallback could then still win every imagined future.

    With attackers in the model it is the gameplay shield. The verdict is on `nominal`, so propose only its actions.
    """

    def __init__(
        self, fallback: Actor, model: Model, nominal: Actor, threshold: ArrayLike = 0.0, *,
        horizon: int = _DEFAULT.horizon, delay: int = _DEFAULT.delay, futures: int = _DEFAULT.futures,
    ) -> None:  # fmt: skip
        s = ShieldSettings.of("rollout", {"horizon": horizon, "delay": delay, "futures": futures})
        monitor = RolloutMonitor(model, as_tree(fallback), as_tree(nominal), threshold, s.horizon, s.delay, s.futures)
        super().__init__(fallback, monitor, Blocks())
