"""Which nodes are converted, and to which integers."""
