"""The numbers that one iteration needs. They are traced, so that no schedule ever recompiles."""

import math
from typing import NamedTuple

import numpy as np
from jax import Array

from rss_jax.learners.settings import Settings


class Hyper(NamedTuple):
    progress: Array  # the share of training that is done
    lr_factor: Array  # on the train state's own rate
    update_statistics: Array  # 1 or 0
    force: Array  # of the attackers, in the task's unit
    # The rest are the settings of the same names, and are NaN in a family that lacks them.
    gamma: Array
    failure_value: Array
    success_value: Array
    min_std: Array
    max_std: Array
    max_grad_norm: Array
    target_kl: Array
    gae_lambda: Array
    desired_kl: Array
    clip_range: Array
    ent_coef: Array
    vf_coef: Array
    tau: Array
    min_alpha: Array

    @staticmethod
    def at(settings: Settings, progress: float, frozen_statistics: bool = False, force: float = 0.0) -> Hyper:
        values = vars(settings) | {
            "progress": progress,
            "lr_factor": 1 + progress * (settings.final_lr_factor - 1),
            "update_statistics": settings.normalize_obs and not frozen_statistics,
            "force": force,
            "min_std": settings.min_std_at(progress),
            "gamma": settings.gamma_at(progress),
            "target_kl": vars(settings).get("target_kl") or math.inf,
        }
        return Hyper._make(np.float32(values.get(name, math.nan)) for name in Hyper._fields)
