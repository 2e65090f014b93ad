"""Figures as the few words that the reports, the progress and a shipped README share."""
