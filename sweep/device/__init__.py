"""Workers, runtimes, and the calls that differ by system."""
