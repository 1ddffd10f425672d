"""Compiled loops: arrays in, arrays out. The only user of numba."""
