"""Configuration, checkpoints, logs and reports: all that touches a run directory."""
