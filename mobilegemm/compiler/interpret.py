"""What a nest means, in NumPy. It folds constants, and lets tests check each pass."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from mobilegemm.compiler.affine import Affine, Loop
from mobilegemm.compiler.expression import Buffer, Expr, Ref, walk
from mobilegemm.compiler.functions import BYTE_DOTS, FUNCTIONS, bytes_of
from mobilegemm.compiler.graph import Graph, Nest, copy
from mobilegemm.compiler.sizes import highest
from mobilegemm.user_input.arguments import Array

Memory = dict[Buffer, Array]
"""The elements of each buffer, in one axis."""
Counters = Mapping[Loop, int]
"""Where the loops that go one step at a time have got to."""
_WORTH_PLANNING = 20_000
"""The multiply-adds from which NumPy repays looking for a matrix product."""


def view(elements: Array, at: Affine, loops: Sequence[Loop]) -> Array:
    """With an axis for each loop. One that the address doesn't depend on has length 1."""
    strides = [at.stride(loop) for loop in loops]
    shape = [loop.extent if stride else 1 for loop, stride in zip(loops, strides, strict=True)]
    return as_strided(
        elements[highest(at.offset) :], shape, [s * elements.strides[0] for s in strides]
    )


def _elements(buffer: Buffer, memory: Memory) -> Array:
    if buffer.data is not None:
        return buffer.data
    if buffer not in memory:
        memory[buffer] = np.zeros(buffer.size, buffer.dtype)
    return memory[buffer]


def _counted(at: Affine, loops: Sequence[Loop]) -> Any:
    counters = np.ix_(*(np.arange(loop.extent if at.stride(loop) else 1) for loop in loops))
    return highest(at.offset) + sum(
        at.stride(x) * count for x, count in zip(loops, counters, strict=True)
    )


def _now(at: Affine, now: Counters) -> Affine:
    return Affine(at.offset + sum(now.get(x, 0) * s for x, s in at.terms), at.terms) if now else at


def _evaluate(
    root: Expr, loops: Sequence[Loop], memory: Memory, now: Counters, total: Any = None
) -> Any:
    values: dict[Expr, Any] = {}
    for x in walk([root]):
        args = [values[arg] for arg in x.args]
        if x.op == "load":
            elements, at = _elements(x.data.buffer, memory), _now(x.data.at, now)
            found = elements[_counted(at, loops) + args[0]] if args else view(elements, at, loops)
            values[x] = np.asarray(found, np.int64) if x.integer else found
        elif x.op == "position":
            values[x] = _counted(_now(x.data, now), loops)
        elif x.op in ("literal", "total"):
            values[x] = x.data if x.op == "literal" else total
        else:
            values[x] = FUNCTIONS[x.op].meaning(*args)
    return values[root]


def _total(nest: Nest, memory: Memory, now: Counters) -> Any:
    if not nest.fold:
        return None
    loops, outer = (*nest.loops, *nest.fold.loops), len(nest.loops)
    shape, inner = [loop.extent for loop in loops], tuple(range(outer, len(loops)))
    if nest.is_product:
        a, b = (_evaluate(factor, loops, memory, now) for factor in nest.fold.term.args)
        if nest.sums_bytes:  # as doubles, which are exact here and far faster in NumPy
            a, b = (
                bytes_of(a, BYTE_DOTS[nest.fold.term.op]).astype(float),
                bytes_of(b).astype(float),
            )
            shape.append(4)
        a, every = np.broadcast_to(a, (*a.shape[:outer], *shape[outer:])), list(range(len(shape)))
        sums = np.einsum(
            a, every, b, every, every[:outer], optimize=math.prod(shape) > _WORTH_PLANNING
        )
        return sums.astype(np.int64) if nest.sums_bytes else sums
    terms = np.broadcast_to(_evaluate(nest.fold.term, loops, memory, now), shape)
    combine: Any = FUNCTIONS[nest.fold.combiner].meaning
    return combine.reduce(terms, inner)


def _store(ref: Ref, loops: Sequence[Loop], values: Any, memory: Memory) -> None:
    view(_elements(ref.buffer, memory), ref.at, loops)[...] = values
    if ref.buffer.role == "fault" and np.any(values > 0):
        raise IndexError("an id is out of range")


def points(loops: Sequence[Loop], now: Counters) -> Iterable[Counters]:
    for counts in itertools.product(*(range(loop.extent) for loop in loops)):
        yield {**now, **dict(zip(loops, counts, strict=True))}


def run_nest(nest: Nest, memory: Memory, now: Counters | None = None) -> None:
    """Runs a nest once, at this step of any loops that it is within."""
    (buffer, at), now = nest.out, now or {}
    with np.errstate(all="ignore"):
        if not nest.is_scatter:
            values = _evaluate(nest.value, nest.loops, memory, now, _total(nest, memory, now))
            if nest.shift is None:
                _store(Ref(buffer, _now(at, now)), nest.loops, values, memory)
            else:
                shifts = _evaluate(nest.shift, nest.loops, memory, now)
                places = _counted(_now(at, now), nest.loops) + shifts
                places, values = np.broadcast_arrays(places, values)
                _elements(buffer, memory)[places] = values
            return
        assert nest.shift is not None
        for point in points(nest.loops, now):
            place = _now(at, point) + int(_evaluate(nest.shift, (), memory, point))
            _store(Ref(buffer, place), (), _evaluate(nest.value, (), memory, point), memory)


def _run_within(nests: Iterable[Nest], depth: int, memory: Memory, now: Counters) -> None:
    for around, group in itertools.groupby(nests, lambda nest: nest.within[depth : depth + 1]):
        body = list(group)
        for step in points(around, now):
            if around:
                _run_within(body, depth + 1, memory, step)
            for nest in () if around else body:
                run_nest(nest, memory, now)


def run_graph(graph: Graph, inputs: Mapping[str, Array], memory: Memory) -> dict[str, Array]:
    """One call, with no run-time sizes. `memory` carries the states on, and starts empty."""
    for view_of_state in () if memory else graph.state_views:
        if view_of_state.source and view_of_state.out.buffer.data is not None:
            run_nest(copy(view_of_state.loops, view_of_state.source, view_of_state.out), memory)
    memory |= {buffer: np.ravel(inputs[buffer.name]) for buffer in graph.inputs}
    _run_within(graph.nests, 0, memory, {})
    values = [
        np.copy(_evaluate(update.value, update.loops, memory, {})) for update in graph.updates
    ]
    for update, value in zip(graph.updates, values, strict=True):
        _store(update.out, update.loops, value, memory)
    return {x.name: _elements(x, memory).reshape(x.shape).copy() for x in graph.outputs}
