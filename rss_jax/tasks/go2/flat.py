"""The Go2's tasks on flat ground."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from rss_jax.kernels.geometry import box_reach
from rss_jax.tasks.go2.commands import is_moving
from rss_jax.tasks.go2.system import CommandedGo2, Go2
from rss_jax.tasks.go2.view import View
from rss_jax.tasks.go2.walking import FAILURE_REWARD, trot_match, walking_reward
from rss_jax.tasks.margins import above, all_of, below, compose, inside_ball, tilt_within
from rss_jax.tasks.registry import TaskSpec
from rss_jax.tasks.task import State

Metrics = dict[str, tuple[Array, Array]]

_TRUNK = np.array([0.18, 0.045, 0.05])  # half extents of the box whose corners must stay up
_ONE_SECOND = round(1 / Go2.period)


def on_its_feet(view: View) -> Array:
    """Nothing but the feet touches the floor, and the robot has not tipped over."""
    return all_of(above(view.clearance, 0.0, scale=0.05), tilt_within(view.uprightness, degrees=70))


def _trunk_off_floor(view: View) -> Array:
    return above(view.height - box_reach(_TRUNK, view.gravity), 0.10, scale=0.1)


def standing(view: View) -> Array:
    return all_of(on_its_feet(view), _trunk_off_floor(view))


def still_stance(view: View) -> Array:
    # The scales keep l sloped, and above its clip, over the speeds that a push causes.
    return all_of(
        _trunk_off_floor(view),
        below(view.height + box_reach(_TRUNK, view.gravity), 0.40, scale=0.1),
        below(jnp.abs(view.velocity), 0.2, scale=0.5),
        below(jnp.abs(view.angular_velocity), 0.174, scale=1.0),
    )


def walking_tall(view: View) -> Array:
    return all_of(on_its_feet(view), above(view.height, 0.18, scale=0.15), above(view.uprightness, 0.64, scale=0.36))


def at_speed(view: View) -> Array:
    return inside_ball(view.velocity[:2], view.command[:2], 0.5, scale=1.0)


def _settled(state: State) -> Array:
    return state.steps > 2 * _ONE_SECOND


def _stabilize_metrics(state: State, view: View) -> Metrics:
    """A push is recovered from if the robot is in its stance one second later, and has not failed on the way."""
    since, in_stance = view.world.since_push, (still_stance(view) >= 0) & ~state.failed
    verdict_due = (since == _ONE_SECOND) | (state.failed & (since > 0) & (since < _ONE_SECOND))
    return {"recovery_rate": (in_stance, verdict_due), "in_target_share": (in_stance, _settled(state))}


def _gait_metrics(state: State, view: View) -> Metrics:
    walking, asked = _settled(state) & is_moving(view.command), view.command[:2]
    return {
        "progress": (view.velocity[:2] @ asked / (asked @ asked), _settled(state) * (asked @ asked)),
        "velocity_error": (jnp.linalg.norm(view.velocity[:2] - view.command[:2]), _settled(state)),
        "trot_share": (trot_match(view), walking),
    }


def _locomote_metrics(state: State, view: View) -> Metrics:
    return _gait_metrics(state, view) | {"in_target_share": (at_speed(view) >= 0, _settled(state))}


def _pushed_spawns(state: State, progress: Array) -> Array:
    """Training adds a push to each spawn. Without it the few that need a step to the side are too rare to learn."""
    return jnp.float32(2)


_STABILIZE_RECIPE = {
    "problem": "reach-stay",
    "failure_value": -5,  # below the lowest l, so that a fall is never a way to be still sooner
    "horizon": 100,
    "gamma": 0.98,
    "gamma_schedule": "off",
    "critic_net": (128, 64),
    # With little noise no foot ever lifts, and with much the robot never learns to be still.
    "ppo": {
        "steps": 2.2e7, "num_envs": 1024, "long_share": 0.25, "init_std": 0.25, "min_std": 0.05,
        "std_anneal_frac": 0.85,
    },
    "ppo_adv": {
        "steps": 9e7, "horizon": 150, "init_std": 0.3, "min_std": 0.12, "std_anneal_frac": 0, "failure_value": -8,
        "batch_size": 4096, "learning_rate": 1.5e-3, "dstb_goal": "failure", "force_end": 1.3, "force_ramp_frac": 0.1,
    },
    "sac": {"steps": 2e7, "num_envs": 512, "gradient_steps": 1, "checkpoint_seconds": 120},
    "sac_adv": {"min_std": 0.12, "force_ramp_frac": 0.4, "generations": 2},
}  # fmt: skip
_WALKER_RECIPE = {
    "gamma": 0.97,
    "gamma_schedule": "off",
    "num_envs": 1024,
    "min_std": 0.2,  # with much less noise no foot ever lifts
}
_LOCOMOTE_RECIPE = _WALKER_RECIPE | {
    "problem": "reach-stay",
    "ppo": {"steps": 1e7, "load": "go2_walker_flat"},
    # The walker never felt a force, so its statistics of one must not be kept.
    "ppo_adv": {
        "steps": 3.5e7, "norm_freeze_steps": 0, "horizon": 200, "long_share": 0.25, "failure_value": -8,
        "batch_size": 4096, "dstb_goal": "failure", "force_ramp_frac": 0.3, "generations": 2,
    },
}  # fmt: skip
_CATCH_RECIPE = _WALKER_RECIPE | {
    "gamma": 0.98, "failure_value": -8, "horizon": 75, "min_std": 0.15, "norm_freeze_steps": 0,
    # From the walker's weights it takes over gently. A stabiliser that is retrained for this brakes hard, and falls.
    "ppo": {"steps": 1e7, "load": "go2_walker_flat", "long_share": 0.2},
    "ppo_adv": {
        "steps": 6e7, "batch_size": 4096, "learning_rate": 1.5e-3, "force_start": 0.5, "force_end": 1.4,
        "force_ramp_frac": 0.2,
    },
}  # fmt: skip

SPECS = {
    task.task_id: task
    for task in (
        TaskSpec(
            "go2_stabilize",
            Go2,
            compose(standing, still_stance),
            "Come to a still stance after each push, and never fall.",
            kwargs={"start": "mixed"},
            supports_adversary=True,
            metrics_fn=_stabilize_metrics,
            curriculum=_pushed_spawns,
            recipe=_STABILIZE_RECIPE,
        ),
        TaskSpec(
            "go2_locomote",
            CommandedGo2,
            compose(walking_tall, at_speed),
            "Keep within 0.5 m/s of 1 m/s forwards under pushes, and never fall.",
            kwargs={"command": (1.0, 0.0, 0.0)},
            supports_adversary=True,
            metrics_fn=_locomote_metrics,
            recipe=_LOCOMOTE_RECIPE,
        ),
        TaskSpec(
            "go2_walker_flat",
            CommandedGo2,
            compose(on_its_feet),
            "Trot at the commanded velocity, blind: the nominal controller for a shield to wrap.",
            supports_adversary=True,
            reward_fn=walking_reward,
            failure_reward=FAILURE_REWARD,
            metrics_fn=_gait_metrics,
            curriculum=lambda _, progress: jnp.minimum(progress / 0.4, 1.0),
            recipe=_WALKER_RECIPE,
        ),
        TaskSpec(
            "go2_catch",
            CommandedGo2,
            compose(on_its_feet),
            "Take over from a walker in mid-stride, and never fall: the fallback for a shield.",
            kwargs={"start": "handover"},
            supports_adversary=True,
            metrics_fn=_gait_metrics,
            curriculum=_pushed_spawns,
            recipe=_CATCH_RECIPE,
        ),
    )
}
