"""Software pipelining: a loop's loads run ahead of its arithmetic, into the next trip."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from mobilegemm.codegen.arm.order import order
from mobilegemm.codegen.arm.spelling import COUNT
from mobilegemm.hardware.pipelines import Instruction, Rules, Unit, loop_cycles


@dataclass(frozen=True)
class Fill:
    """The instructions that load one vector register."""

    register: str
    instructions: tuple[Instruction, ...]


Trip = Sequence[Fill | Instruction]
"""One trip in plain order, with each register filled just before its first use."""


@dataclass(frozen=True)
class Loop:
    """It reads operands for one trip more than it makes, and never further."""

    prologue: tuple[Instruction, ...]
    body: tuple[Instruction, ...]
    cycles: float


def _rotations(trip: Trip) -> Iterator[tuple[list[Instruction], list[Instruction]]]:
    """Each way to move a trip's first fills to the end of the trip before, the most first."""
    fills = [item for item in trip if isinstance(item, Fill)]
    registers = [fill.register for fill in fills]
    most = next((n for n, name in enumerate(registers) if name in registers[:n]), len(fills))
    for count in range(most, 0, -1):
        ahead = [instruction for fill in fills[:count] for instruction in fill.instructions]
        # The last insert waits for the next trip's first load, with which it can issue.
        body = [ahead.pop()] if ahead[-1].unit is Unit.INSERT else []
        seen = 0
        for item in trip:
            if isinstance(item, Instruction):
                body.append(item)
            elif (seen := seen + 1) > count:
                body += item.instructions
        yield ahead, [*body, COUNT, *ahead]


def _is_load_bound(body: Sequence[Instruction], rules: Rules) -> bool:
    """Whether loads can't simply wait for the slots that arithmetic leaves."""
    return not rules.loads_beside_vector or 3 * sum(i.unit is Unit.VECTOR for i in body) < len(body)


def _plan(body: Sequence[Instruction], rules: Rules) -> tuple[int, int]:
    """A bound on the cycles that no order beats, and the period to order by."""
    vectors = sum(i.unit is Unit.VECTOR for i in body)
    loads = sum(i.unit is Unit.VECTOR_LOAD for i in body)
    if rules.shadow and vectors >= 2 * loads and any(i.float_madd for i in body):
        return rules.shadow * max(loads, -(-vectors // (rules.shadow - 1))), rules.shadow
    alone = vectors if rules.loads_beside_vector else vectors + loads
    return max(alone, (len(body) + 2) // 2), 1


def fastest_loop(trips: Sequence[Trip], rules: Rules) -> Loop:
    """The best order of any of these ways to do the same work. Of equals, the first is kept."""
    rotations = (rotation for trip in trips for rotation in _rotations(trip))
    candidates = [(*_plan(body, rules), prologue, body) for prologue, body in rotations]
    best = Loop((), (), float("inf"))
    for bound, period, prologue, body in sorted(candidates, key=lambda candidate: candidate[0]):
        if bound >= best.cycles:
            break
        ordered = order(body, rules, period, loads_first=_is_load_bound(body, rules))
        if (cycles := loop_cycles(rules, ordered, trips=1)) < best.cycles:
            best = Loop(tuple(prologue), tuple(ordered), cycles)
    return best
