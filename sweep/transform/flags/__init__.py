"""The registry of flags, and its parser."""
