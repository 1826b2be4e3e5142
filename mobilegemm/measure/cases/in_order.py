"""Cases for the loops that are ordered for in-order ARM cores. Any ARM core can run them."""

from collections.abc import Iterator
from typing import Any

from mobilegemm.codegen.arm.assembly import Loops, byte_loops, float_loops, pair_loops
from mobilegemm.codegen.byte_kernels import I8
from mobilegemm.codegen.ops.gemm import F16_COMPUTE, F32
from mobilegemm.hardware.byte_tiles import byte_tiles
from mobilegemm.hardware.isa import Isa
from mobilegemm.hardware.tiles import Tile, float_tiles, half_compute_tiles
from mobilegemm.measure.cases.gemm import Gemm, Linear
from mobilegemm.measure.cases.qgemm import QLinear
from mobilegemm.measure.verifying.case import Case, Suite
from mobilegemm.recipes.recipe import Recipe


def _forced(loops: dict[Tile, Loops]) -> Iterator[tuple[Tile, int, str, dict[str, Any]]]:
    """For each loop: its tile, its steps in a trip, its name, and the blocking that selects it."""
    for tile, found in loops.items():
        for statement in found.in_order:
            pipeline = statement.pipelines[0]
            blocking = {"rows": tile.rows, "pipeline": f"MG_PIPELINE_{pipeline.upper()}"}
            yield tile, statement.steps, f"{pipeline}_{tile.name}", blocking


def _float_checks(recipe: Recipe, isa: Isa) -> Iterator[Case]:
    """A loop reads ahead, so depths of whole trips bring it to the operands' last bytes."""
    for tile, steps, name, blocking in _forced(float_loops(recipe, isa, float_tiles(isa.vector))):
        rows, columns = tile.rows, 3 * tile.width
        for k in (2 * steps, 5 * steps + 3):
            yield Linear(rows, columns, k).case(name, blocking=blocking)
        for k in (2 * steps - 1, 2 * steps, 4 * steps):
            yield Gemm(rows, columns, k, "padded", "padded").case(name, blocking=blocking)


def _byte_checks(recipe: Recipe, isa: Isa) -> Iterator[Case]:
    for tile, steps, name, blocking in _forced(byte_loops(recipe, isa, byte_tiles(isa))):
        for k, values in ((8 * steps, "random"), (20 * steps + 9, "random"), (64, "extreme")):
            layer = QLinear(tile.rows, 3 * tile.width, k, a_type="int8", values=values)
            yield layer.case(name, blocking=blocking)


def _half_checks(recipe: Recipe, isa: Isa) -> Iterator[Case]:
    for tile, steps, name, blocking in _forced(pair_loops(recipe, half_compute_tiles(isa))):
        for k in (4 * steps, 10 * steps + 7):
            layer = Linear(tile.rows, 3 * tile.width, k, precision="f16-compute")
            yield layer.case(name, blocking=blocking)


SUITES = [
    Suite(F32, _float_checks, ()),
    Suite(I8, _byte_checks, ()),
    Suite(F16_COMPUTE, _half_checks, ()),
]
