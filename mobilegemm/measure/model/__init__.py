"""Checking and timing compiled models against another runtime."""
