"""The precision recipes, in three stages: observe, choose, write. `lower.py` runs them."""
