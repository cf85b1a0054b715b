"""Value targets for one trajectory. Callers add the batch axis.

Step t goes from a state s_t to the next. Its margins, reward and flags belong to the state that it reaches, before
any reset. Read 1 - γ as the chance of being stopped at each step, and paid what the state is then worth.
"""

from typing import Literal, NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

Problem = Literal["avoid", "reach-avoid", "reach-stay", "reward"]


class Payoff(NamedTuple):
    """What each step earns. A problem reads only the fields that it needs."""

    g: Array
    l: Array | None = None
    reward: Array | None = None


def stopping_value(problem: Problem, payoff: Payoff) -> Array:
    """What a step is worth if nothing follows it.

    With a target this is min(l, g). Were it g, loitering safely for ever would count as a win.
    """
    if problem == "avoid":
        return payoff.g
    if problem == "reward":
        assert payoff.reward is not None
        return payoff.reward
    assert payoff.l is not None
    return jnp.minimum(payoff.l, payoff.g)


def backup(problem: Problem, payoff: Payoff, next_value: Array, gamma: ArrayLike) -> Array:
    """The value of a step after which the episode goes on.

    avoid        (1 - γ) g         + γ min(g, V')           Fisac et al., 2019
    reach-avoid  (1 - γ) min(l, g) + γ min(g, max(l, V'))   Hsu et al., 2021
    reach-stay   (1 - γ) min(l, g) + γ min(g, V')           reaching the target banks nothing: only being there pays
    reward       r + γ V'
    """
    now = stopping_value(problem, payoff)
    if problem == "reward":
        return now + gamma * next_value
    if problem == "reach-avoid":
        assert payoff.l is not None
        next_value = jnp.maximum(payoff.l, next_value)
    return (1 - jnp.asarray(gamma)) * now + gamma * jnp.minimum(payoff.g, next_value)


class Steps(NamedTuple):
    """A trajectory. Every array has shape [T]."""

    payoff: Payoff
    value: Array  # V(s_t)
    next_value: Array  # V of the state that was reached; never that of the next episode
    done: Array  # bool: the episode ends here, for any reason
    terminal: Array  # bool: and nothing could have followed, so the step is worth `terminal_value`
    terminal_value: Array


def lambda_returns(problem: Problem, steps: Steps, gamma: ArrayLike, lam: ArrayLike, nested: bool = True) -> Array:
    """The λ-return G_t [T]. At λ = 0 both forms are the one-step target. No gradient is stopped.

    nested     G_t = backup(V' + λ (G_{t+1} - V'))
    additive   G_t = backup(V') + γ λ (G_{t+1} - V')     which is GAE

    The additive form adds later errors even where the min or the max has cut the future off, so it can leave the
    range of possible values. The correction is dropped where an episode, or the trajectory, ends.
    """
    chex.assert_rank(jax.tree.leaves(steps), 1)
    chex.assert_equal_shape(jax.tree.leaves(steps))

    def earlier(later_advantage: Array, step: Steps) -> tuple[Array, Array]:
        correction = jnp.where(step.done, 0.0, lam * later_advantage)
        if nested:
            target = backup(problem, step.payoff, step.next_value + correction, gamma)
        else:
            target = backup(problem, step.payoff, step.next_value, gamma) + gamma * correction
        target = jnp.where(step.terminal, step.terminal_value, target)
        return target - step.value, target

    return jax.lax.scan(earlier, jnp.zeros_like(steps.value[0]), steps, reverse=True)[1]
