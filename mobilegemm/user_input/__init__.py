"""Checking what users pass and write, and keeping their text as text."""
