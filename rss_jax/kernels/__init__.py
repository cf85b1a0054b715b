"""Pure numerics, which import nothing else of ours."""

from rss_jax.kernels.lanes.api import lane_map
from rss_jax.kernels.lanes.cache import Target

__all__ = ["Target", "lane_map"]
