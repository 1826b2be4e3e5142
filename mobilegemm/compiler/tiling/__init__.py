"""Choosing how a nest runs: which loop fills the vectors, and how large a tile stays in registers.

The choice is made on a `Form`, which holds only extents and strides, so that many layouts can be
tried quickly. Costs are in vector instructions, and are only compared with each other.
"""
