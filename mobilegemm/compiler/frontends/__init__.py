"""Readers of model files. Each gives a `Graph`."""
