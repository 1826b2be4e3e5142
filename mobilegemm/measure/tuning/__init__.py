"""Searching for a device's fastest settings."""
