"""Calls to a library as data, and running them on any device."""
