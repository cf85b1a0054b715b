"""Pure numerics, which import nothing else of ours."""

from rss_jax.kernels.lanes.api import lane_map
from rss_jax.kernels.lanes.cache import Target
from rss_jax.kernels.qp import QPStatus, project

__all__ = ["QPStatus", "Target", "lane_map", "project"]
