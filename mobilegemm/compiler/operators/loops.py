"""Loops that run while a condition holds, where counting them out at build time shows how long."""

from collections.abc import Callable, Collection, Sequence
from copy import copy
from typing import Any, NamedTuple, cast

import numpy as np

from mobilegemm.compiler.builder import Builder
from mobilegemm.compiler.errors import LimitError, UnsupportedError
from mobilegemm.compiler.operators.movement import pick, stack
from mobilegemm.compiler.operators.scan import scan
from mobilegemm.compiler.sizes import Extent, fixed, from_table, room_for
from mobilegemm.compiler.tensor import Tensor, Value

MOST_STEPS = 4096

Step = Callable[[Sequence[Value], Sequence[int]], Sequence[Value]]
"""Takes the carried values, and gives those of its results that have these places."""


class WhileLoop(NamedTuple):
    start: Sequence[Value]
    goes_on: Callable[[Sequence[Value]], Value]
    """Takes the carried values."""
    step: Step
    """Its first results are the next carried values."""
    results: int
    tabulated: Collection[int] = ()
    """Other results that come as constants for the most steps, if they follow from the counters."""
    unrolls_on: tuple[type[Exception], ...] = ()
    """What a step raises if it needs a counter's value at build time."""


def unknown_like(b: Builder, value: Value) -> Value:
    """For a trial: a value of the same shape and type, of which nothing else is known."""
    return b.tensor(b.temporary(value.shape, value.dtype), value.dtype)


def _is_known(b: Builder, value: Value) -> bool:
    return not isinstance(value, Tensor) or b.table(value) is not None


def _roles(b: Builder, loop: WhileLoop) -> tuple[list[int], list[int], Sequence[Value]]:
    """The places of the values that never change, and of those that no input's values affect.

    Also gives examples of a step's results.
    """
    given = [copy(x) if isinstance(x, Tensor) else x.view() for x in loop.start]
    results = loop.step(given, range(loop.results))
    same = [n for n, x in enumerate(given) if results[n] is x]
    counters = [n for n, x in enumerate(given) if n not in same and _is_known(b, x)]
    while lost := [n for n in counters if not _is_known(b, results[n])]:
        counters = [n for n in counters if n not in lost]
        given = [x if n in same + counters else unknown_like(b, x) for n, x in enumerate(given)]
        results = loop.step(given, range(loop.results))
    return same, counters, results


def _counted_out(
    b: Builder, loop: WhileLoop, same: list[int], counters: list[int], known: list[int]
) -> tuple[Extent, dict[int, list[Value]]]:
    """The count of steps, and by their places, the counters and the known results at each step.

    A counter has one more value, from after the last step.
    """
    values = [x if n in same + counters else unknown_like(b, x) for n, x in enumerate(loop.start)]
    running: Any = np.array(True)
    count, seen = np.array(0), {n: [values[n]] if n in counters else [] for n in counters + known}
    for _ in range(MOST_STEPS + 1):
        if (holds := b.table(loop.goes_on(values))) is None:
            raise UnsupportedError("how often it repeats depends on the values of an input")
        running = running & (holds != 0)
        if not running.any():
            return from_table(count), seen
        count = count + running
        for n, value in zip(seen, loop.step(values, list(seen)), strict=True):
            seen[n].append(value)
        values = [seen[n][-1] if n in counters else x for n, x in enumerate(values)]
    raise LimitError(f"a loop takes more than {MOST_STEPS:,} steps")


def _can_roll(b: Builder, loop: WhileLoop, same: list[int], examples: Sequence[Value]) -> bool:
    """Whether one step's code can serve them all."""
    if any(old.shape != new.shape for old, new in zip(loop.start, examples, strict=False)):
        return False
    try:
        given = [x if n in same else unknown_like(b, x) for n, x in enumerate(loop.start)]
        if loop.unrolls_on:
            loop.step(given, range(loop.results))
    except loop.unrolls_on:
        return False
    return True


def _unrolled(b: Builder, loop: WhileLoop, count: int) -> list[Value]:
    values, others = list(loop.start), []
    for _ in range(count):
        results = loop.step(values, range(loop.results))
        values = list(results[: len(values)])
        others.append(results[len(values) :])
    return values + [stack(b, each) for each in zip(*others, strict=True)]


def run_loop(b: Builder, loop: WhileLoop) -> list[Value]:
    """Gives the last carried values, and then each other result with a first axis of steps."""
    with b.trial():
        same, counters, examples = _roles(b, loop)
        known = [n for n in loop.tabulated if not isinstance(examples[n], Tensor)]
        count, seen = _counted_out(b, loop, same, counters, known)
        rolls = _can_roll(b, loop, same, examples)
    others = range(len(loop.start), loop.results)
    if count == 0:
        none = (np.zeros((0, *room_for(examples[n].shape)), examples[n].dtype) for n in others)
        return [*loop.start, *none]
    if not rolls:
        return _unrolled(b, loop, *fixed([count]))
    listed = {
        n: np.stack(cast(Any, values))
        for n, values in seen.items()
        if not any(isinstance(x, Tensor) for x in values)
    }
    carried = [n for n in range(len(loop.start)) if n not in same and n not in listed]
    counted = [n for n in listed if n not in others]
    wanted = [*carried, *(n for n in others if n not in listed)]

    def body(values: Sequence[Value], items: Sequence[Value]) -> Sequence[Value]:
        changing = dict(zip([*carried, *counted], [*values, *items], strict=True))
        return loop.step([changing.get(n, x) for n, x in enumerate(loop.start)], wanted)

    histories = scan(b, count, [loop.start[n] for n in carried], [listed[n] for n in counted], body)
    pasts = dict(zip(wanted, histories, strict=True)) | listed
    last = [pick(b, pasts[n], count) if n in pasts else x for n, x in enumerate(loop.start)]
    return last + [pasts[n] for n in others]
