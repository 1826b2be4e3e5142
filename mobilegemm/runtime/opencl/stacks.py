"""Cutting operands of any rank into the stacks of matrices that the C API takes."""

import itertools
import operator
from collections.abc import Iterator, Sequence
from typing import Any

from mobilegemm.runtime.arrays import Array
from mobilegemm.runtime.native import struct


def broadcast_strides(layout: Array, shape: Sequence[int], trailing: int = 0) -> list[int]:
    """In bytes, along the axes of `shape`. The layout's last `trailing` axes aren't among them."""
    own = [s * (n > 1) for s, n in zip(layout.strides, layout.shape, strict=True)]
    own = own[: len(own) - trailing]
    return [0] * (len(shape) - len(own)) + own


def launches(
    shape: Sequence[int], strides: Sequence[Sequence[int]], rank: int
) -> tuple[list[int], list[Sequence[int]], Iterator[list[int]]]:
    """Cuts operands of one shape into pieces of `rank` axes, merging axes that continue each other.

    Returns a piece's extents, each operand's strides in it, and each piece's offsets.
    """
    axes = [(1, (0,) * len(strides))] * rank
    for extent, steps in zip(shape, zip(*strides, strict=True), strict=True):
        outer, outer_steps = axes[-1]
        if len(axes) > rank and outer_steps == tuple(extent * step for step in steps):
            axes[-1] = (outer * extent, steps)
        elif extent != 1:
            axes.append((extent, steps))
    walked, inner = axes[rank:-rank], axes[-rank:]
    starts = (
        [sum(map(operator.mul, index, (s[i] for _, s in walked))) for i in range(len(strides))]
        for index in itertools.product(*(range(extent) for extent, _ in walked))
    )
    return [n for n, _ in inner], list(zip(*(s for _, s in inner), strict=True)), starts


def stack_shape(extents: Sequence[int], depth: int = 0) -> Any:
    """`mg_shape` for batches, planes, rows and columns."""
    return struct("mg_shape")(extents[2], extents[3], depth, extents[0], extents[1])


def stack_strides(steps: Sequence[int], size: int) -> Any:
    """`mg_strides` for the same axes' strides in bytes."""
    return struct("mg_strides")(
        steps[2] // size, steps[3] // size, steps[0] // size, steps[1] // size
    )
