"""A workload as a whole: recording its calls, checking it, and scoring its answers."""
