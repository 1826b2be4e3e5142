"""A compiled model as C and Java."""
