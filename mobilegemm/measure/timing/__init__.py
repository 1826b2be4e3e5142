"""Timing cases, and the results."""
