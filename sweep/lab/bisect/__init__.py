"""Finding the release of a package that changed a model's outcome."""
