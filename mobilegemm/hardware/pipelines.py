"""When the in-order Cortex-A53 and A55 issue each instruction, if every load hits the L1 cache.

The generator orders its loops by these rules, and `scripts/arm_report.py` applies them to the
disassembly. docs/arm.md lists their sources.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum, auto


class Unit(Enum):
    VECTOR = auto()
    """Arithmetic on 128 bits, which takes both halves of the vector unit."""
    HALF = auto()
    """Arithmetic on 64 bits."""
    INSERT = auto()
    """A move from an integer register to half of a vector."""
    VECTOR_LOAD = auto()
    MEMORY = auto()
    """An integer load, a prefetch or a store."""
    INTEGER = auto()
    BRANCH = auto()


@dataclass(frozen=True)
class Instruction:
    text: str
    unit: Unit
    reads: tuple[str, ...] = ()
    writes: tuple[str, ...] = ()
    adds_to: tuple[str, ...] = ()
    """Accumulators, which are read later than other operands."""
    advances: tuple[str, ...] = ()
    """Pointers that a load steps on."""
    cycles: int = 1
    """A load takes one for each 64 bits."""
    float_madd: bool = False


@dataclass(frozen=True)
class Rules:
    loads_beside_vector: bool
    """Whether a 64-bit vector load or an insert can issue beside 128-bit arithmetic."""
    shadow: int
    """No vector load issues this many cycles after a float multiply-add. Zero if any can."""
    float_madd_latency: int
    word_latency: int
    """Of an integer load."""


RULES = {
    "a53": Rules(loads_beside_vector=False, shadow=4, float_madd_latency=8, word_latency=2),
    "a55": Rules(loads_beside_vector=True, shadow=0, float_madd_latency=4, word_latency=3),
}
_LATENCY = {Unit.VECTOR: 4, Unit.HALF: 4, Unit.INSERT: 2, Unit.VECTOR_LOAD: 3, Unit.INTEGER: 1}
_ACCUMULATE = 4
_LOAD_STORE = (Unit.VECTOR_LOAD, Unit.MEMORY)


@dataclass
class Issuer:
    """Follows a stream of instructions through a core, at most two a cycle and in order."""

    rules: Rules
    cycle: int = -1
    """The latest in which anything issued."""
    _open: Unit | None = None
    """What issued in that cycle, if its second slot is free."""
    _ready: dict[str, int] = field(default_factory=dict)
    _ready_to_add: dict[str, int] = field(default_factory=dict)
    _shadowed: set[int] = field(default_factory=set)

    def _pairs(self, second: Instruction) -> bool:
        first, unit = self._open, second.unit
        if first is None or second.cycles > 1 or unit is Unit.VECTOR:
            return False
        if first is Unit.VECTOR and unit in (Unit.INSERT, Unit.VECTOR_LOAD):
            return self.rules.loads_beside_vector
        if first is Unit.VECTOR:
            return unit is not Unit.HALF
        return not (first in _LOAD_STORE and unit in _LOAD_STORE)

    def earliest(self, instruction: Instruction) -> int:
        """The cycle in which it would issue if it came next."""
        cycle = self.cycle if self._pairs(instruction) else self.cycle + 1
        for register in instruction.reads + instruction.advances:
            cycle = max(cycle, self._ready.get(register, 0))
        for register in instruction.adds_to:
            cycle = max(cycle, self._ready_to_add.get(register, 0))
        while instruction.unit is Unit.VECTOR_LOAD and cycle in self._shadowed:
            cycle += 1
        return cycle

    def issue(self, instruction: Instruction) -> None:
        start, unit = self.earliest(instruction), instruction.unit
        alone = start > self.cycle and instruction.cycles == 1 and unit is not Unit.BRANCH
        self._open, self.cycle = unit if alone else None, start + instruction.cycles - 1
        latency = _LATENCY.get(unit, self.rules.word_latency)
        if instruction.float_madd:
            latency = self.rules.float_madd_latency
        for register in instruction.writes + instruction.adds_to:
            self._ready[register] = self.cycle + latency
            self._ready_to_add[register] = self.cycle + min(latency, _ACCUMULATE)
        for register in instruction.advances:
            self._ready[register] = self.cycle + 1
        if instruction.float_madd and self.rules.shadow:
            self._shadowed.add(start + self.rules.shadow)


def loop_cycles(rules: Rules, body: Sequence[Instruction], trips: int = 4) -> float:
    """The cycles of one trip round a loop, once it has settled."""
    issuer, ends = Issuer(rules), []
    for _ in range(2 * trips):
        for instruction in body:
            issuer.issue(instruction)
        ends.append(issuer.cycle)
    return (ends[-1] - ends[trips - 1]) / trips
