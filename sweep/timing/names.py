"""The trials that sweep adds to a cell's hypotheses."""

BASELINE = "baseline"
CONTROL = "control"
SAFE_BASELINE = "safe_baseline"
"""Stands in for a baseline that an optimizer breaks: the same, with that optimizer held off."""
