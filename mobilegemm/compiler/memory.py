"""Giving each buffer its place in one block of memory."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mobilegemm.compiler.expression import Buffer
from mobilegemm.compiler.graph import Graph, Nest, users
from mobilegemm.compiler.sliding import Slide, find_slides
from mobilegemm.user_input.arguments import Array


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
    slides: dict[Buffer, Slide]
    """The kept buffers that move. The element before each one's place says how far it has."""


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


def _lowest_gap(starts: Array, sizes: Array, needed: int) -> int:
    """Among these blocks, which may overlap, or else after them."""
    order = starts.argsort()
    free_from = np.maximum.accumulate(np.append(0, (starts + sizes)[order]))
    fits = np.append(starts[order] >= free_from[:-1] + needed, True)
    return int(free_from[fits.argmax()])


def plan_memory(graph: Graph, unit: int) -> Memory:
    """Places the largest first, each in the lowest gap that is free for all its life."""

    def size(buffer: Buffer) -> int:
        each = 2 if buffer.dtype == "float16" else 1
        return -(-buffer.size // (each * unit)) * unit

    kept, kept_size, slides = {}, 0, find_slides(graph)
    for buffer in dict.fromkeys(view.source.buffer for view in graph.state_views if view.source):
        before, after = (unit, slides[buffer].room) if buffer in slides else (0, 0)
        kept[buffer] = kept_size + before
        kept_size = kept[buffer] + size(buffer) + -(-after // unit) * unit

    lives = {buffer: life for buffer, life in _lifetimes(graph.nests).items() if buffer not in kept}
    order = sorted(lives, key=size, reverse=True)
    births = np.array([lives[buffer].start for buffer in order], np.int64)
    deaths = np.array([lives[buffer].stop for buffer in order], np.int64)
    sizes = np.array(list(map(size, order)), np.int64)
    offsets, live = np.zeros_like(sizes), np.zeros(len(graph.nests), np.int64)
    for n in range(len(order)):
        met = np.flatnonzero((births[:n] < deaths[n]) & (births[n] < deaths[:n]))
        offsets[n] = _lowest_gap(offsets[met], sizes[met], sizes[n])
        live[births[n] : deaths[n]] += sizes[n]
    working = dict(zip(order, offsets.tolist(), strict=True))
    working_size, most_live = int((offsets + sizes).max(initial=0)), int(live.max(initial=0))
    return Memory(kept, kept_size, working, working_size, most_live, slides)
