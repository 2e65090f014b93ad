"""Changes to the float model that keep its outputs, and make it quantize better."""
