"""From flags to a variant: the model file that a hypothesis describes."""
