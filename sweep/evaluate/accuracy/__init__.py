"""How close a configuration's answers are to the original model's, and whether that is enough."""
