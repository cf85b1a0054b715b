"""Shields: a fallback, a monitor and an intervention that wrap another controller, and their calibration."""
