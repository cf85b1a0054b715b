"""Running statistics of observations, which no sample can spoil."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

CLIP = 10.0
MIN_STD = 0.01  # or a feature that never varied in training would be magnified without bound
_LARGEST_SAMPLE = 1e6  # a world that is blowing up passes through huge values before it reaches NaN


class Normalizer(NamedTuple):
    mean: Array  # [features]
    variance: Array  # [features]
    seen: Array  # samples so far

    @staticmethod
    def identity(features: int) -> Normalizer:
        return Normalizer(jnp.zeros(features), jnp.ones(features), jnp.float32(0))

    def __call__(self, x: Array) -> Array:
        """Standardises x [..., n], which holds the first n features."""
        n = x.shape[-1]
        return jnp.clip((x - self.mean[:n]) * (1 / jnp.maximum(jnp.sqrt(self.variance[:n]), MIN_STD)), -CLIP, CLIP)

    def updated(self, samples: Array, enabled: Array | bool = True) -> Normalizer:
        """Merges samples [n, features] by Chan's formula. It skips rows that are huge or not finite."""
        usable = enabled & (jnp.abs(samples) < _LARGEST_SAMPLE).all(1, keepdims=True)
        added = usable.sum(dtype=jnp.float32)
        mean = jnp.where(usable, samples, 0.0).sum(0) / jnp.maximum(added, 1)
        variance = jnp.square(jnp.where(usable, samples - mean, 0.0)).sum(0) / jnp.maximum(added, 1)
        share, shift = added / jnp.maximum(self.seen + added, 1), mean - self.mean
        merged = (1 - share) * self.variance + share * variance + share * (1 - share) * shift**2
        return Normalizer(self.mean + share * shift, merged, self.seen + added)
