"""Tiles of bytes with no dot product, which multiply into 16 bits and add those into 32."""

from dataclasses import dataclass
from itertools import cycle, product
from typing import ClassVar

from mobilegemm.codegen.arm.loads import Loads, in_load_order
from mobilegemm.codegen.arm.loop import Fill, Trip
from mobilegemm.codegen.arm.order import order
from mobilegemm.codegen.arm.spelling import A64, COUNT
from mobilegemm.hardware.pipelines import RULES, Instruction, Rules, Unit
from mobilegemm.hardware.tiles import PANEL_VECTORS, Tile

_TEMPORARIES = ("t0", "t1", "t2", "t3")
"""Products that take turns, since each of their three instructions waits for the one before."""


@dataclass(frozen=True)
class Widening:
    tile: Tile
    spelling: A64
    steps: ClassVar[int] = 1

    def _product(self, total: str, words: str, w: str, row: tuple[str, ...]) -> list[Instruction]:
        first, second, add = self.spelling.byte_products(total, words, w, row[0], row[-1])
        return [
            Instruction(first, Unit.VECTOR, (w, row[0]), (words,)),
            Instruction(second, Unit.VECTOR, (w, row[-1]), adds_to=(words,)),
            Instruction(add, Unit.VECTOR, (words,), adds_to=(total,)),
        ]

    def _compact(self, steps: int) -> list[Instruction]:
        """One load for each row and each panel. The side that doesn't fit takes turns."""
        tile, spelling = self.tile, self.spelling
        units = list(product(range(tile.rows), range(tile.panels)))
        if tile.panels > len(spelling.byte_weights):
            assert tile.rows <= len(spelling.byte_rows)
            units.sort(key=lambda unit: unit[1])
        body, temporaries = [COUNT], cycle(_TEMPORARIES)
        for i, panel in units:
            row = spelling.byte_rows[i % len(spelling.byte_rows)][: 2 * steps]
            weights = spelling.byte_weights[panel % len(spelling.byte_weights)][: 2 * steps]
            body += [spelling.load_byte_row(row, f"a{i}")] if panel == 0 else []
            body += [spelling.load_rows(weights, f"b{panel}")] if i == 0 else []
            for n, w in enumerate(weights):
                step, vector = divmod(n, PANEL_VECTORS)
                total = tile.sum(i, panel * PANEL_VECTORS + vector)
                body += self._product(total, next(temporaries), w, row[2 * step : 2 * step + 2])
        return order(body, RULES["a55"])

    def compact(self) -> dict[int, list[Instruction]]:
        most = len(self.spelling.byte_weights[0]) // PANEL_VECTORS
        return {steps: self._compact(steps) for steps in range(most, 0, -1)}

    def packed(self) -> list[Instruction]:
        return []

    def _trip(self, rules: Rules, prefetch: bool) -> Trip:
        """The shorter side of the tile stays in registers, and the longer takes turns in a few."""
        tile, spelling, loads = self.tile, self.spelling, Loads(self.spelling, rules)
        wide, turns = tile.vectors > tile.rows, spelling.registers // 8
        trip: list[Fill | Instruction] = []
        weights: dict[int, str] = {}
        rows: dict[int, tuple[str, str]] = {}
        temporaries = cycle(_TEMPORARIES)
        for row, vector in in_load_order(tile, vectors_outermost=wide):
            if vector not in weights:
                weights[vector] = f"w{vector % turns}"
                trip.append(loads.of_b(weights[vector], vector, prefetch))
            if row not in rows:
                name = f"u{row if wide else row % 2}"
                low, high = spelling.load_byte_pairs(name, f"a{row}")
                trip.append(Fill(name, (low, high)))
                rows[row] = (low.writes[0], high.writes[0])
            trip += self._product(
                tile.sum(row, vector), next(temporaries), weights[vector], rows[row]
            )
        return trip

    def trips(self, rules: Rules) -> list[Trip]:
        return [self._trip(rules, prefetch) for prefetch in (True, False)]
