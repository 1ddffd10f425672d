"""Measurements of dboost beside its peers."""
