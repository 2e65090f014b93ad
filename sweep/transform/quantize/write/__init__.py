"""Putting what was chosen into the graph."""
