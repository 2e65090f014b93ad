"""Whether a configuration may be timed: its outputs, accuracy and placement."""
