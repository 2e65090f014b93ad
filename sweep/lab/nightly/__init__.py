"""The unattended run, its alarms, and scheduler entries."""
