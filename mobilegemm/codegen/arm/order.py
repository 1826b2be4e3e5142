"""Ordering one loop's instructions for an in-order core."""

from collections import defaultdict
from collections.abc import Sequence

from mobilegemm.codegen.arm.spelling import BRANCH
from mobilegemm.hardware.pipelines import Instruction, Issuer, Rules, Unit

_NOP = Instruction("nop", Unit.INTEGER)
_FEEDS_VECTOR = (Unit.VECTOR_LOAD, Unit.INSERT)


def _predecessors(body: Sequence[Instruction]) -> list[set[int]]:
    """For each instruction, the earlier ones that it must stay behind."""
    writer: dict[str, int] = {}
    readers: dict[str, list[int]] = defaultdict(list)
    found = []
    for index, instruction in enumerate(body):
        changes = instruction.writes + instruction.adds_to + instruction.advances
        before = {writer[name] for name in instruction.reads + changes if name in writer}
        for name in instruction.reads:
            readers[name].append(index)
        for name in changes:
            before.update(readers.pop(name, ()))
            writer[name] = index
        found.append(before - {index})
    return found


def order(
    body: Sequence[Instruction], rules: Rules, period: int = 1, loads_first: bool = True
) -> list[Instruction]:
    """Fills each cycle with the earliest instructions of the body that can issue in it.

    Arithmetic can take only a cycle's first slot. `loads_first` lets loads have it all the same.
    A `period` above 1 keeps the first cycle of each period for vector loads, and the rest for
    arithmetic, with `nop`s where it has nothing to do. That keeps loads out of `Rules.shadow`.
    """
    waiting = _predecessors(body)
    successors = defaultdict(list)
    for index, before in enumerate(waiting):
        for earlier in before:
            successors[earlier].append(index)
    first = (Unit.VECTOR_LOAD, Unit.VECTOR) if loads_first else (Unit.VECTOR,)
    rank = [first.index(i.unit) if i.unit in first else len(first) for i in body]
    ready = {index for index, before in enumerate(waiting) if not before}
    issuer, ordered, cycle = Issuer(rules), list[Instruction](), -1

    def emit(instruction: Instruction) -> None:
        issuer.issue(instruction)
        ordered.append(instruction)

    while ready or (cycle + 1) % period:
        cycle += 1
        barred = () if period == 1 else _FEEDS_VECTOR if cycle % period else (Unit.VECTOR,)
        while fitting := [
            index
            for index in ready
            if body[index].unit not in barred and issuer.earliest(body[index]) <= cycle
        ]:
            chosen = min(fitting, key=lambda index: (rank[index], index))
            emit(body[chosen])
            ready.remove(chosen)
            for later in successors[chosen]:
                waiting[later].remove(chosen)
                if not waiting[later]:
                    ready.add(later)
        while period > 1 and issuer.cycle < cycle:
            emit(_NOP)
    return [*ordered, BRANCH]
