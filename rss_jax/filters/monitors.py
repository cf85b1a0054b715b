"""Monitors that judge one action: by a learnt Q, by V after a simulated step, or by a barrier function."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array
from jax.typing import ArrayLike

from rss_jax.filters.imagination import Model
from rss_jax.filters.shield import Scene

_PROBE = 0.15  # in action: a secant sees a contact coming, and a tangent does not


class _Differentiable(struct.PyTreeNode):
    def margins(self, scene: Scene, action: Array) -> Array:
        raise NotImplementedError

    def linearised(self, scene: Scene, action: Array) -> tuple[Array, Array]:
        """The margins, and their slopes [worlds, constraints, actions]."""
        margins, pull_back = jax.vjp(lambda action: self.margins(scene, action), action)
        rows = [pull_back(jnp.broadcast_to(row, margins.shape))[0] for row in jnp.eye(margins.shape[1])]
        return margins, jnp.stack(rows, 1)


def _decay_margin(after: Array, before: Array, threshold: ArrayLike, kappa: ArrayLike) -> Array:
    """Where V < ε no action passes. One would have to beat the fallback, and a QP would seek the critic's errors."""
    spare = before - threshold
    return jnp.where(spare < 0, spare, after - threshold - kappa * spare)[..., None]


class CriticMonitor(_Differentiable):
    """Q(o, u) - ε >= κ (V(o) - ε), where V is Q at the fallback's action. With no κ it is Q(o, u) >= ε."""

    q: Callable[[Array, Array], Array]
    threshold: ArrayLike = 0.0
    kappa: ArrayLike | None = None

    def margins(self, scene: Scene, action: Array) -> Array:
        q = self.q(scene.observation, action)
        if self.kappa is None:
            return (q - self.threshold)[:, None]
        return _decay_margin(q, self.q(scene.observation, scene.fallback), self.threshold, self.kappa)


class LookaheadMonitor(struct.PyTreeNode):
    """min(g', V(o')) - ε >= κ (V(o) - ε), after one simulated step.

    The solver has no reverse mode, so slopes are differences, with one world to each action's probe.
    """

    model: Model
    value: Callable[[Array], Array]
    threshold: ArrayLike
    kappa: ArrayLike

    def margins(self, scene: Scene, action: Array) -> Array:
        return self._of_many(scene, action[None])[0]

    def linearised(self, scene: Scene, action: Array) -> tuple[Array, Array]:
        size = action.shape[1]
        probe = jnp.where(action > 0, -_PROBE, _PROBE)  # inwards, as actions are clipped
        margins = self._of_many(scene, action + np.eye(size + 1, size, -1, np.float32)[:, None] * probe)
        return margins[0], (jnp.moveaxis(margins[1:] - margins[0], 0, 2) / probe[:, None])

    def _of_many(self, scene: Scene, actions: Array) -> Array:
        """Actions [tries, worlds, size] all meet the same imagined world, so that only they make the difference."""
        worlds = self.model.worlds(scene.state, 1)
        tries, direction = len(actions), self.model.directions(worlds)
        worlds, direction = jax.tree.map(lambda x: jnp.concatenate([x] * tries), (worlds, direction))
        _, reached = self.model.step(worlds, jax.lax.stop_gradient(jnp.concatenate(actions)), direction)
        after = jnp.minimum(self.model.worth(reached.g), self.value(reached.final_observation.actor))
        return _decay_margin(after.reshape(tries, -1), self.value(scene.observation), self.threshold, self.kappa)


class BarrierMonitor(_Differentiable):
    """∇h · ẋ + rate · h >= 0 for each barrier h. The functions are of one world, whose state is its observation."""

    dynamics: Callable[[Array, Array], Array]  # ẋ, which must be affine in the action
    barrier: Callable[[Array], Array]
    rate: ArrayLike = 1.0

    def margins(self, scene: Scene, action: Array) -> Array:
        def one(x: Array, action: Array) -> Array:
            h, change = jax.jvp(self.barrier, (x,), (self.dynamics(x, action),))
            return jnp.ravel(change + self.rate * h)

        return jax.vmap(one)(scene.observation, action)
