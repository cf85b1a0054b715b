"""Records the package's bank of handover states again, from the shipped walker."""

import rss_jax
from rss_jax.tasks.go2 import handover

ROWS, SEED = 4096, 0

handover.write_bank(handover.BANK, handover.record(rss_jax.load("go2_walker_flat").policy, ROWS, SEED), SEED)
