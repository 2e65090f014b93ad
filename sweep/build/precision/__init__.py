"""Lower precision, with a file for each recipe. `lowering` picks the one that the flags name."""
