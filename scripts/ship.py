"""Copies finished runs into the package, as shipped policies: python scripts/ship.py RUN..."""

import shutil
import sys

import rss_jax
from rss_jax.runs.directory import SHIPPED

for run in map(rss_jax.load, sys.argv[1:]):
    if run.directory.is_shipped:
        sys.exit(f"{run.config.name} is the shipped policy itself.")
    folder = SHIPPED / run.config.name
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    for path in run.directory.config, run.directory.policy, run.directory.attacker, run.directory.evaluation:
        if path.exists():
            shutil.copy(path, folder)
