"""Spreading a sparse tensor's values out.

Its elements form a tree, with a level for each axis in the order that the file gives, and one more
within each axis that is cut into blocks. A level lists the children that each node has, or has all.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mobilegemm.compiler.affine import dense_strides
from mobilegemm.user_input.arguments import Array


def sparse_places(
    shape: Sequence[int], order: Array, blocked: Array, levels: Sequence[Any]
) -> Array:
    """Where each stored value goes in the dense tensor. `levels` are DimensionMetadata objects."""
    rank = len(shape)
    if not len(order) == len(levels) == rank + len(blocked) or set(order) != set(range(len(order))):
        raise ValueError("a sparse tensor's axes don't match its shape")
    extents, strides = list(shape), list(dense_strides(shape))
    for number, axis in enumerate(blocked.tolist(), rank):
        size = levels[order.tolist().index(number)].denseSize
        if size < 1 or not 0 <= axis < rank or extents[axis] % size:
            raise ValueError("a sparse tensor's blocks don't divide its shape")
        extents, strides = [*extents, size], [*strides, strides[axis]]
        extents[axis], strides[axis] = extents[axis] // size, strides[axis] * size
    places = np.zeros(1, np.int64)
    for axis, level in zip(order.tolist(), levels, strict=True):
        if not level.format:
            places = np.add.outer(places, np.arange(extents[axis]) * strides[axis]).ravel()
            continue
        lists = (level.arraySegments, level.arrayIndices)
        ends, children = (
            np.array(x.values if x and x.values is not None else (), np.int64) for x in lists
        )
        counts = np.diff(ends)
        whole = len(counts) == len(places) and counts.sum() == len(children)
        if (
            not whole
            or ((counts < 0) | (counts > extents[axis])).any()
            or ((children < 0) | (children >= extents[axis])).any()
        ):
            raise ValueError("a sparse tensor's indices are out of range")
        places = places.repeat(counts) + children * strides[axis]
    return places
