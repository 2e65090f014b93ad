"""What a configuration does: its outputs, accuracy, placement and time."""
