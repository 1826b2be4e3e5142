"""Loops that carry values from one step to the next."""

from collections.abc import Callable, Sequence

from mobilegemm.compiler.affine import Affine
from mobilegemm.compiler.builder import Builder
from mobilegemm.compiler.expression import Buffer
from mobilegemm.compiler.graph import Nest
from mobilegemm.compiler.operators.movement import along, pick, stack
from mobilegemm.compiler.sizes import Extent
from mobilegemm.compiler.storage import element, loops_over
from mobilegemm.compiler.tensor import Reader, Value

Body = Callable[[Sequence[Value], Sequence[Value]], Sequence[Value]]
"""From the carried values and an item of each sequence to the next carried ones, and any more."""


def _store(b: Builder, history: Buffer, step: Affine, value: Value) -> None:
    if value.shape != history.extents[1:]:
        raise ValueError("a value changes its shape from one step to the next")
    if value.size:
        loops, at = loops_over(value.shape)
        b.add(Nest(loops, element(history, (step, *at)), b.read(value)(*at)))


def _item(b: Builder, sequence: Value, reader: Reader, step: Affine) -> Value:
    buffer, (loops, at) = (
        b.temporary(sequence.shape[1:], sequence.dtype),
        loops_over(sequence.shape[1:]),
    )
    if buffer.size:
        b.add(Nest(loops, element(buffer, at), reader(step, *at)))
    return b.tensor(buffer, sequence.dtype)


def scan(
    b: Builder, count: Extent, start: Sequence[Value], sequences: Sequence[Value], body: Body
) -> list[Value]:
    """Runs a body for each item along the sequences' first axis.

    Each result has a first axis of steps. A carried value's begins with its start, and so is one
    longer than the others.
    """
    if count == 0:
        return [pick(b, value, None) for value in start]
    if count == 1:
        results = body(start, [pick(b, sequence, 0) for sequence in sequences])
        carried = [stack(b, pair) for pair in zip(start, results, strict=False)]
        return carried + [pick(b, value, None) for value in results[len(start) :]]

    histories = [b.temporary((count + 1, *value.shape), value.dtype) for value in start]
    for history, value in zip(histories, start, strict=True):
        _store(b, history, Affine(), value)
    pasts = [b.tensor(history, x.dtype) for history, x in zip(histories, start, strict=True)]
    sources = [(value, b.read(value)) for value in (*pasts, *sequences)]
    with b.repeated(count) as step:
        given = [_item(b, value, reader, step) for value, reader in sources]
        results = body(given[: len(start)], given[len(start) :])
        histories += [b.temporary((count, *x.shape), x.dtype) for x in results[len(start) :]]
        for index, (history, value) in enumerate(zip(histories, results, strict=True)):
            _store(b, history, step + (index < len(start)), value)
    return [b.tensor(history, x.dtype) for history, x in zip(histories, results, strict=True)]


def reversed_steps(b: Builder, sequence: Value) -> Value:
    return along(b, sequence, 0, slice(None, None, -1))
