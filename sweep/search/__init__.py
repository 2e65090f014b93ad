"""The search of `sweep tune`: past trials in, next hypotheses out. Pure."""
