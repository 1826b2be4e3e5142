"""Fitting strides to arrays of element numbers.

Operators that only move data run in NumPy on the numbers of the elements. What comes out is nearly
always one strided view of one buffer, or a few. This module finds them.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from mobilegemm.compiler.affine import Axis
from mobilegemm.compiler.errors import UnsupportedError
from mobilegemm.compiler.sizes import Extent, fixed, highest, room_for, varies
from mobilegemm.user_input.arguments import Array

Owners = Callable[[Array], Array]
"""Gives the buffer that each element number is in, as a number that grows with it."""

_MOST_PHASES = 4


class View(NamedTuple):
    first: int
    """The number of its first element."""
    axes: list[list[Axis]]
    """For each axis of the array, the runs that make it up, from the slowest to the fastest."""


class Piece(NamedTuple):
    source: View
    place: Array
    """Where the same elements go, as a view of an array that counts from 0."""


def _runs(line: Array) -> list[Axis] | None:
    runs = []
    while len(line) > 1:
        steps = np.diff(line)
        run = int(np.argmax(steps != steps[0])) + 1 if (steps != steps[0]).any() else len(line)
        if len(line) % run:
            return None
        runs.append(Axis(run, int(steps[0])))
        line = line[::run]
    return runs[::-1]


def fit(numbers: Array, owners: Owners) -> View | None:
    """The one view that holds these elements, if there is one."""
    axes = []
    for axis in range(numbers.ndim):
        runs = _runs(numbers[tuple(slice(None) if a == axis else 0 for a in range(numbers.ndim))])
        if runs is None:
            return None
        axes.append(runs)
    first, every = int(numbers.flat[0]), [run for runs in axes for run in runs]
    extents, strides = fixed([run.extent for run in every]), [run.stride for run in every]
    reach = [stride * (extent - 1) for extent, stride in zip(extents, strides, strict=True)]
    ends = first + np.array([sum(min(r, 0) for r in reach), sum(max(r, 0) for r in reach)])
    if ends[0] < 0 or len(set(owners(ends))) > 1:
        return None
    steps = (np.arange(extent) * stride for extent, stride in zip(extents, strides, strict=True))
    same = np.array_equal(numbers.reshape(extents), reduce(np.add.outer, steps, np.array(first)))
    return View(first, axes) if same else None


def _starts(numbers: Array, owned: Array, axis: int) -> list[int]:
    """Where each stretch with one buffer and one stride begins along an axis."""
    if numbers.shape[axis] < 2:
        return [0]
    others = tuple(a for a in range(numbers.ndim) if a != axis)
    crossing = np.asarray(np.diff(owned, axis=axis).any(others))
    bending = np.r_[False, np.diff(numbers, 2, axis=axis).any(others)]
    starts = [0]
    for step in np.flatnonzero(crossing | bending).tolist():
        # A stretch's first step sets its stride, so that one can't be a bend.
        if crossing[step] or step != starts[-1]:
            starts.append(step + 1)
    return starts


def _along(axis: int, part: slice) -> tuple[slice, ...]:
    return (*[slice(None)] * axis, part)


def _refolded(array: Array, axis: int, period: int) -> Array:
    """With one axis as two, of which the second has this length."""
    shape, strides = list(array.shape), list(array.strides)
    shape[axis : axis + 1] = shape[axis] // period, period
    strides[axis : axis + 1] = strides[axis] * period, strides[axis]
    return as_strided(array, shape, strides)


def _cut(numbers: Array, place: Array, owners: Owners) -> list[tuple[Array, Array]]:
    """Parts that are each nearer to being one view."""
    owned = owners(numbers)
    stretches = {axis: _starts(numbers, owned, axis) for axis in range(numbers.ndim)}
    broken = [axis for axis, starts in stretches.items() if len(starts) > 1]
    if not broken:
        axis = min((a for a in stretches if numbers.shape[a] > 1), key=numbers.shape.__getitem__)
        stretches[axis], broken = list(range(numbers.shape[axis])), [axis]
    crossed = [axis for axis in broken if np.diff(owned, axis=axis).any()]
    axis = min(crossed or broken, key=lambda a: len(stretches[a]))
    starts, length = stretches[axis], numbers.shape[axis]
    parts = [slice(*ends) for ends in zip(starts, [*starts[1:], length], strict=True)]

    # A pattern that repeats takes one piece for each part of its period, however long it goes on.
    candidates = sorted({*range(2, _MOST_PHASES + 1), *starts[1 : _MOST_PHASES + 2]})
    for period in candidates if len(starts) > 3 else ():
        if 1 < period < length and length % period == 0:
            folded = _refolded(numbers, axis, period)
            if len(_starts(folded, _refolded(owned, axis, period), axis)) == 1:
                return [(folded, _refolded(place, axis, period))]
    for period in range(2, min(_MOST_PHASES, len(starts) - 2) + 1):
        phases = [slice(phase, None, period) for phase in range(period)]
        views = (_along(axis, phase) for phase in phases)
        if sum(len(_starts(numbers[at], owned[at], axis)) for at in views) < len(starts):
            parts = phases
            break
    return [(numbers[_along(axis, part)], place[_along(axis, part)]) for part in parts]


def pieces(numbers: Array, owners: Owners, most: int) -> list[Piece] | None:
    """Views that together hold these elements, or None if that takes too many."""
    found, waiting = list[Piece](), [(numbers, np.arange(numbers.size).reshape(numbers.shape))]
    while waiting:
        part, place = waiting.pop()
        if view := fit(part, owners):
            found.append(Piece(view, place))
        else:
            waiting += reversed(_cut(part, place, owners))
        if len(found) + len(waiting) > most:
            return None
    return found


def moved_shape(rearrange: Callable[[Array], Array], shape: Sequence[Extent]) -> tuple[Extent, ...]:
    """Finds where each axis with a run-time size goes, by moving an array of places along it."""
    room = room_for(shape)
    places = [np.broadcast_to(counter, room) for counter in np.ix_(*map(range, room))]
    result: list[Extent] = list(rearrange(places[0]).shape)
    for extent, moved in (
        (n, rearrange(x)) for n, x in zip(shape, places, strict=True) if varies(n)
    ):
        counters = enumerate(np.ix_(*map(range, moved.shape)))
        same = [
            a for a, count in counters if count.size == highest(extent) and (moved == count).all()
        ]
        if not same:
            raise UnsupportedError("it doesn't work along an axis with a run-time size")
        result[same[0]] = extent
    return tuple(result)
