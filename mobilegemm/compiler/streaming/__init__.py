"""Turning an offline model into one that takes a little of its signal at each call."""
