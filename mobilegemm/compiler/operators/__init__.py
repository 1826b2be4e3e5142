"""Operators as loop nests, in terms that suit any file format."""
