"""The Unitree Go2 and its tasks."""
