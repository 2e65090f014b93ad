"""Many cells: order, budget, resuming and recording, here or on Dask; the night; the self-test."""
