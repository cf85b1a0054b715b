"""What a shield does about its monitor's verdict: switch, project, or commit to a block of steps."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array
from jax.typing import ArrayLike

from rss_jax.filters.shield import Decision, Monitor, Scene, Status
from rss_jax.kernels.qp import QPStatus, project
from rss_jax.tasks.batch import fastest_map

_ROOM = 1e-5  # in action, so that rounding does not put an exact answer on the wrong side


def _lowest(margins: Array) -> Array:
    """NaN wherever one is not finite, as a min would hide +inf."""
    return jnp.where(jnp.isfinite(margins).all(1), margins.min(1), jnp.nan)


def _first(cases: dict[Status, Array], otherwise: Status) -> Array:
    return jnp.select(list(cases.values()), [jnp.int32(status) for status in cases], jnp.int32(otherwise))


class Switch(struct.PyTreeNode):
    """The proposed action or the fallback's. Engaging outranks releasing.

    Attributes:
        hysteresis: the margin that a release needs.
        latch: the steps for which the fallback keeps control after a refusal.
        may_release: from observations to bool[worlds], such as "no longer in flight".
    """

    hysteresis: ArrayLike = 0.0
    latch: ArrayLike = 0
    may_release: Callable[[Array], Array] | None = struct.field(pytree_node=False, default=None)

    def start(self, worlds: int) -> Array:
        """The steps since the last refusal, or -1 once control is handed back."""
        return jnp.full(worlds, -1, jnp.int32)

    def decide(self, monitor: Monitor, since: Array, scene: Scene, proposed: Array) -> tuple[Decision, Array]:
        margin = _lowest(monitor.margins(scene, proposed))
        refused, release = ~(margin >= 0), (margin >= self.hysteresis) & (since >= self.latch)
        held = (since >= 0) & ~(release & (self.may_release is None or self.may_release(scene.observation)))
        status = _first({Status.REFUSED: refused, Status.HELD: held}, Status.PASSED)
        return Decision(proposed, status, margin), jnp.where(refused, 0, jnp.where(held, since + 1, -1))


class Project(struct.PyTreeNode):
    """The nearest action that the monitor accepts, from QPs on its linearisations. It is differentiable.

    An answer counts only if the monitor itself accepts it. The monitor needs a method `linearised`.
    """

    rounds: int = struct.field(pytree_node=False, default=3)

    def start(self, worlds: int) -> tuple[()]:
        return ()

    def decide(self, monitor: Any, memory: Any, scene: Scene, proposed: Array) -> tuple[Decision, Any]:
        margins, slopes = monitor.linearised(scene, proposed)
        margin = _lowest(margins)
        passed = accepted = margin >= 0
        action, infeasible = proposed, jnp.zeros_like(passed)
        for turn in range(self.rounds):
            # A curved constraint that was missed would be missed again, so aim as far inside as the miss was outside.
            aim = _ROOM * jnp.abs(slopes).sum(2) + (turn > 0) * jnp.maximum(-margins, 0.0)
            answer = _project_all(proposed, slopes, (slopes * action[:, None]).sum(2) - margins + aim)
            action = jnp.where(accepted[:, None], action, answer.x)
            infeasible = answer.status != QPStatus.SOLVED
            last = turn == self.rounds - 1
            margins, slopes = (monitor.margins(scene, action), None) if last else monitor.linearised(scene, action)
            accepted |= _lowest(margins) >= 0
        cases = {Status.PASSED: passed, Status.PROJECTED: accepted, Status.INFEASIBLE: infeasible}
        return Decision(action, _first(cases, Status.UNVERIFIED), margin), memory


@jax.jit
def _project_all(target: Array, rows: Array, floor: Array) -> Any:
    return fastest_map(project)(target, rows, floor)


class Verdicts(NamedTuple):
    clock: Array  # int32
    status: Array  # of this block of steps
    margin: Array
    next_status: Array
    next_margin: Array


class Blocks(struct.PyTreeNode):
    """For a monitor that takes `monitor.delay` steps to compute. Its verdict governs the block after this one."""

    def start(self, worlds: int) -> Verdicts:
        waiting = jnp.full(worlds, Status.HELD, jnp.int32), jnp.zeros(worlds)
        return Verdicts(jnp.zeros(worlds, jnp.int32), *waiting, *waiting)

    def decide(self, monitor: Any, memory: Verdicts, scene: Scene, proposed: Array) -> tuple[Decision, Verdicts]:
        def renewed() -> Verdicts:
            margin = _lowest(monitor.margins(scene, proposed, engaged=memory.next_status != Status.PASSED))
            status = _first({Status.PASSED: margin >= 0}, Status.REFUSED)
            return Verdicts(memory.clock, memory.next_status, memory.next_margin, status, margin)

        clock = memory.clock.max()  # one for all worlds, or a batch would simulate at every step
        verdicts = jax.lax.cond(clock == 0, renewed, lambda: memory)
        verdicts = verdicts._replace(clock=jnp.full_like(memory.clock, (clock + 1) % monitor.delay))
        return Decision(proposed, verdicts.status, verdicts.margin), verdicts
