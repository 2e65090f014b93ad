"""What the user runs: models, their shapes, inputs and samples."""
