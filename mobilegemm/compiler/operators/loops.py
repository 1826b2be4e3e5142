"""Loops that run while a condition holds, where counting them out at build time shows how long."""

from collections.abc import Callable, Sequence
from copy import copy
from typing import Any, NamedTuple

import numpy as np

from mobilegemm.compiler.builder import Builder
from mobilegemm.compiler.errors import LimitError, UnsupportedError
from mobilegemm.compiler.operators.movement import pick
from mobilegemm.compiler.operators.scan import scan
from mobilegemm.compiler.sizes import Extent, from_table, room_for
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
    b: Builder, loop: WhileLoop, same: list[int], counters: list[int]
) -> tuple[Extent, list[list[Value]]]:
    """The count of steps, and the counters before each step and after the last."""
    values = [x if n in same + counters else unknown_like(b, x) for n, x in enumerate(loop.start)]
    running: Any = np.array(True)
    count, seen = np.array(0), []
    for _ in range(MOST_STEPS + 1):
        seen.append([values[n] for n in counters])
        if (holds := b.table(loop.goes_on(values))) is None:
            raise UnsupportedError("how often it repeats depends on the values of an input")
        running = running & (holds != 0)
        if not running.any():
            return from_table(count), seen
        count = count + running
        for n, value in zip(counters, loop.step(values, counters), strict=True):
            values[n] = value
    raise LimitError(f"a loop takes more than {MOST_STEPS:,} steps")


def run_loop(b: Builder, loop: WhileLoop) -> list[Value]:
    """Gives the last carried values, and then each other result with a first axis of steps."""
    with b.trial():
        same, counters, examples = _roles(b, loop)
        count, seen = _counted_out(b, loop, same, counters)
    listed = {
        n: np.stack(values)
        for n, values in zip(counters, zip(*seen, strict=True), strict=True)
        if not any(isinstance(x, Tensor) for x in values)
    }
    carried = [n for n in range(len(loop.start)) if n not in same and n not in listed]
    others = range(len(loop.start), loop.results)
    if count == 0:
        none = (np.zeros((0, *room_for(examples[n].shape)), examples[n].dtype) for n in others)
        return [*loop.start, *none]

    def body(values: Sequence[Value], items: Sequence[Value]) -> Sequence[Value]:
        changing = dict(zip([*carried, *listed], [*values, *items], strict=True))
        given = [changing.get(n, x) for n, x in enumerate(loop.start)]
        return loop.step(given, [*carried, *others])

    histories = scan(b, count, [loop.start[n] for n in carried], list(listed.values()), body)
    pasts = dict(zip(carried, histories, strict=False)) | listed
    last = [pick(b, pasts[n], count) if n in pasts else x for n, x in enumerate(loop.start)]
    return last + histories[len(carried) :]
