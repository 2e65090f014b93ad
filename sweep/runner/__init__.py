"""A request to its cells: order, budget, resume and recording, here or on Dask."""
