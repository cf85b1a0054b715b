"""The numbers that one iteration needs. They are traced, so that no schedule ever recompiles."""

import math
from typing import NamedTuple

import numpy as np
from jax import Array

from rss_jax.learners.settings import PPOSettings


class Hyper(NamedTuple):
    progress: Array  # the share of training that is done
    lr_factor: Array  # on the train state's own rate
    update_statistics: Array  # 1 or 0
    # The rest are the settings of the same names.
    gamma: Array
    target_kl: Array
    failure_value: Array
    gae_lambda: Array
    min_std: Array
    max_std: Array
    desired_kl: Array
    clip_range: Array
    ent_coef: Array
    vf_coef: Array
    max_grad_norm: Array

    @staticmethod
    def at(settings: PPOSettings, progress: float, frozen_statistics: bool = False) -> "Hyper":
        values = vars(settings) | {
            "progress": progress,
            "lr_factor": 1 + progress * (settings.final_lr_factor - 1),
            "update_statistics": settings.normalize_obs and not frozen_statistics,
            "gamma": settings.gamma_at(progress),
            "target_kl": settings.target_kl or math.inf,
        }
        return Hyper._make(np.float32(values[name]) for name in Hyper._fields)
