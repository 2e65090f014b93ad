"""A cell whose hypotheses come from a search."""
