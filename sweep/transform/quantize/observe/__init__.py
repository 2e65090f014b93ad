"""What the samples show of the float model: its tensors, their ranges, and what rounding harms."""
