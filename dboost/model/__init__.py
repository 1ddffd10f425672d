"""A fitted model as plain values, and the mathematics on them. No Dask, no I/O."""
