"""Giving each buffer its place in one block of memory."""

from collections.abc import Sequence
from typing import NamedTuple

from mobilegemm.compiler.expression import Buffer
from mobilegemm.compiler.graph import Graph, Nest, users


class Memory(NamedTuple):
    """Sizes and offsets are in elements of four bytes."""

    kept: dict[Buffer, int]
    """Where the buffers that hold states are, in a part of their own."""
    kept_size: int
    working: dict[Buffer, int]
    """Where the others are. Those that are never needed together overlap."""
    working_size: int
    most_live: int
    """The most that the others need at one time, which no placement can beat."""


def _lifetimes(nests: Sequence[Nest]) -> dict[Buffer, range]:
    """A buffer that a loop touches lives for the whole of that loop."""
    first, last = dict[object, int](), dict[object, int]()
    for index, nest in enumerate(nests):
        first.setdefault(nest.within[:1] or index, index)
        last[nest.within[:1] or index] = index
    keys = [nest.within[:1] or index for index, nest in enumerate(nests)]
    return {
        buffer: range(first[keys[indices[0]]], last[keys[indices[-1]]] + 1)
        for buffer, indices in users(nests).items()
        if buffer.role in ("temporary", "state")
    }


def plan_memory(graph: Graph, unit: int) -> Memory:
    """Places the largest first, each in the lowest gap that is free for all its life."""

    def size(buffer: Buffer) -> int:
        each = 2 if buffer.dtype == "float16" else 1
        return -(-buffer.size // (each * unit)) * unit

    kept, kept_size = {}, 0
    for buffer in dict.fromkeys(view.source.buffer for view in graph.state_views if view.source):
        kept[buffer], kept_size = kept_size, kept_size + size(buffer)

    lives = {buffer: life for buffer, life in _lifetimes(graph.nests).items() if buffer not in kept}
    taken: list[list[tuple[int, int]]] = [[] for _ in graph.nests]
    working, working_size = {}, 0
    for buffer in sorted(lives, key=size, reverse=True):
        offset = 0
        for start, end in sorted({span for step in lives[buffer] for span in taken[step]}):
            if start >= offset + size(buffer):
                break
            offset = max(offset, end)
        working[buffer], working_size = offset, max(working_size, offset + size(buffer))
        for step in lives[buffer]:
            taken[step].append((offset, offset + size(buffer)))
    most_live = max((sum(end - start for start, end in spans) for spans in taken), default=0)
    return Memory(kept, kept_size, working, working_size, most_live)
