"""Which byte micro-kernels an instruction set gets."""

import itertools
from dataclasses import dataclass

from mobilegemm.hardware.isa import Isa
from mobilegemm.hardware.tiles import PANEL_VECTORS, Tile


@dataclass(frozen=True)
class ByteTile(Tile):
    def order(self, phases: int, together: int) -> list[tuple[int, int, range]]:
        """Every (phase, row, vectors) of a step, in an order that keeps few operands live."""
        groups = [range(self.vectors)[j : j + together] for j in range(0, self.vectors, together)]
        steps = list(itertools.product(range(phases), range(self.rows), groups))
        return steps if self.vectors <= self.rows else sorted(steps, key=lambda step: step[2][0])


def _fits(isa: Isa, rows: int, vectors: int) -> bool:
    group = isa.int8_group
    sums = -(-rows // group) * group * vectors
    held = vectors if vectors <= rows else rows * isa.int8.phases
    passing = 4 if isa.int8.product else 2  # two weights, and any products of theirs
    roomy = sums + held + passing <= isa.vector.registers or vectors <= PANEL_VECTORS
    return roomy and sums <= isa.int8.accumulators and (vectors < 8 or rows == 1)


def byte_tiles(isa: Isa) -> list[ByteTile]:
    """For each height, the widest that fits, and the narrower ones that save enough.

    With four lanes, those under 16 columns repay their size only at the tallest height.
    """
    tiles, narrowest = [], isa.vector.lanes if isa.vector.lanes > 4 else 16
    for rows in range(1, isa.int8.rows + 1):
        fitting = [vectors for vectors in (8, 4, 2, 1) if _fits(isa, rows, vectors)]
        for vectors in fitting:
            width = vectors * isa.vector.lanes
            if vectors == fitting[0] or width >= narrowest or rows == isa.int8.rows:
                tiles.append(ByteTile(f"i8_gemm_{rows}x{width}", rows, 1, vectors, width))
    return tiles
