"""Sessions, turns and verdicts."""
