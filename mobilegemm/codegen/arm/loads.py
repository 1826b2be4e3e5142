"""Filling vectors 64 bits at a time, which in-order cores can do beside other work."""

from itertools import cycle

from mobilegemm.codegen.arm.loop import Fill
from mobilegemm.codegen.arm.spelling import A64, Place, next_row
from mobilegemm.hardware.pipelines import Instruction, Rules
from mobilegemm.hardware.tiles import PANEL_VECTORS, Tile


def in_load_order(tile: Tile, vectors_outermost: bool) -> list[tuple[int, int]]:
    """Every (row, vector). A panel's first vector comes last, as its load steps to the next row."""
    by_row = sorted(tile.products(), key=lambda pair: (pair[0], -pair[1]))
    return sorted(by_row, key=lambda pair: -pair[1]) if vectors_outermost else by_row


class Loads:
    """Those of one trip, which take turns with the integer registers."""

    def __init__(self, spelling: A64, rules: Rules) -> None:
        self._spelling, self._words = spelling, cycle(spelling.words)
        self._direct = spelling.loads_either_half and rules.loads_beside_vector

    def _high_half(self, register: str, place: Place) -> list[Instruction]:
        if self._direct:
            return [self._spelling.load_half(register, 1, place)]
        return self._spelling.load_through(register, 1, place, next(self._words))

    def of_a(self, register: str, rows: list[int]) -> Fill:
        """The next eight bytes of one row, or of each of two."""
        low = self._spelling.load_half(register, 0, Place(f"a{rows[0]}"))
        high = self._high_half(register, Place(f"a{rows[1]}")) if rows[1:] else []
        return Fill(register, (low, *high))

    def of_b(self, register: str, vector: int, prefetch: bool) -> Fill:
        spelling = self._spelling
        pointer, offset = f"b{vector // PANEL_VECTORS}", 16 * (vector % PANEL_VECTORS)
        low = spelling.load_half(register, 0, Place(pointer, offset))
        high = self._high_half(register, Place(pointer, offset + 8))
        loads, inserts = (high, []) if self._direct else (high[:-1], high[-1:])
        if offset:
            loads = [low, *loads, *([spelling.prefetch(pointer)] if prefetch else [])]
        elif self._direct or len(spelling.words) > 1:
            loads.append(spelling.load_low_half_and_step(register, pointer))
        else:  # the only words are taken until the cycle in which the low half loads
            loads = [low, *loads, next_row(pointer)]
        return Fill(register, (*loads, *inserts))
