"""One nest as a C function: its loops, and the tile of sums that they keep in registers."""

import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import NamedTuple

from mobilegemm.codegen.model.formulas import Block, Formulas, literal_text, vector_type
from mobilegemm.codegen.model.lines import Lines, counting
from mobilegemm.codegen.model.operands import Argument, Operands, Place, Step
from mobilegemm.codegen.model.products import ProductLoops
from mobilegemm.compiler.expression import Expr, rewritten, walk
from mobilegemm.compiler.forms import form_of
from mobilegemm.compiler.functions import identity
from mobilegemm.compiler.graph import Fold, Nest
from mobilegemm.compiler.tiling import Group, Machine, chains, choose_tiling
from mobilegemm.spec.tiles import Sums

_WORTH_SHARING = 150_000
"""The cost from which a nest repays waking other threads."""
_MOST_UNROLLED = 48
_CACHED_FLOATS = 4096
"""What stays in a little core's first-level cache, beside the data that streams through it."""


@dataclass(frozen=True)
class Kernel:
    parameters: tuple[str, ...]
    body: str
    summary: str
    pieces: int
    """If threads can share it, the trips of its outermost loop. It then takes a range of those."""


class Call(NamedTuple):
    kernel: Kernel
    arguments: list[Argument]
    takes_pipeline: bool
    cost: float


def _without_start(value: Expr) -> tuple[Expr | None, Expr]:
    """A load that a sum can start from, such as its bias, and the value without that addition."""
    users = [x for x in walk([value]) for arg in x.args if arg.op == "total"]
    if len(users) == 1 and users[0].op == "add":
        total, other = sorted(users[0].args, key=lambda arg: arg.op != "total")
        if other.op == "load":
            return other, rewritten(value, lambda x: total if x is users[0] else x)
    return None, value


class _Writer:
    def __init__(
        self, nest: Nest, machine: Machine, products: ProductLoops, in_order: bool
    ) -> None:
        self.nest, self.machine, self._products, self._in_order = nest, machine, products, in_order
        self.tiling = tiling = choose_tiling(form_of(nest), machine)
        self.operands = Operands(nest, tiling, machine)
        self.lines, self._names = Lines(), itertools.count()
        self.takes_pipeline = False
        self._width = tiling.vectors * machine.lanes
        self.order = self._loop_order()
        in_place = any(x.data.buffer is nest.out.buffer for x in nest.loads) and not nest.fold
        self.pieces = 0
        if tiling.cost >= _WORTH_SHARING and self.order and nest.shift is None and not in_place:
            first = next(
                (g for g in self.order if self._trips(g) >= 6), max(self.order, key=self._trips)
            )
            self.order.sort(key=lambda group: group != first)
            self.pieces = self._trips(first)

    def _trips(self, group: Group) -> int:
        step = {self.tiling.down: self.tiling.rows, self.tiling.across: self._width}.get(group, 1)
        return -(-self.operands.extent(group) // step)

    def _loop_order(self) -> list[Group]:
        """From the outermost in. The larger operand of a product is read once, as the other repeats."""
        tiling, out = self.tiling, self.operands.out
        if self.nest.shift is not None:
            return list(tiling.outer)
        tile = [group for group in (tiling.down, tiling.across) if group in tiling.outer]
        others = sorted(set(tiling.outer) - set(tile), key=lambda g: (-abs(out.strides[g]), g))
        if len(tile) < 2 or not self.nest.fold:
            return others + tile
        sizes = {tiling.down: 0, tiling.across: 0}
        for x in self.nest.fold.term.args if self.nest.is_product else ():
            at = x.data.at
            for group in (group for group in tile if self.operands.loops(group) & set(at.loops)):
                reach = min(math.prod(loop.extent for loop in at.loops), at.most - at.least + 1)
                sizes[group] = max(sizes[group], reach)
        if sizes[tiling.across] <= max(sizes[tiling.down], _CACHED_FLOATS):
            return others + tile
        reached = {
            loop
            for x in self.nest.loads
            if x.data.buffer.data is not None
            for loop in x.data.at.loops
        }
        repeats_weights = bool(self.operands.loops(tiling.across) & reached)
        return [tiling.across, *others, tiling.down] if repeats_weights else others + tile[::-1]

    def _counts(self, elements: int) -> tuple[int, ...]:
        whole, rest = divmod(elements, self.machine.lanes)
        return (self.machine.lanes,) * whole + ((rest,) if rest else ())

    def loops(self, order: Sequence[Group], place: Place, counts: tuple[int, ...] = (1,)) -> None:
        tiling, lines = self.tiling, self.lines
        if not order:
            across = tiling.across if tiling.across in tiling.outer else ()
            self._block(Block(place, across, counts, self.machine.lanes, tiling.down, tiling.rows))
            return
        group, rest = order[0], order[1:]
        extent, shared = self.operands.extent(group), self.pieces and not place
        step = {tiling.down: tiling.rows, tiling.across: self._width}.get(group, 1)
        name = {tiling.down: "row", tiling.across: "column"}.get(group, f"i{len(place)}")
        start, end = (f"{step} * {x}".removeprefix("1 * ") for x in ("first", "end"))
        if group == tiling.across:
            whole = extent // step * step
            if shared or whole > step:
                bounds = (f"mg_min({end}, {whole})", step, start) if shared else (whole, step)
                with lines.block(counting(name, *bounds)):
                    self.loops(rest, {**place, group: Step(name)}, self._counts(step))
            elif whole:
                with lines.block():
                    self.loops(rest, {**place, group: Step()}, self._counts(step))
            if whole < extent:
                with lines.block(f"if (end == {self.pieces})" if shared else ""):
                    self.loops(
                        rest, {**place, group: Step("", whole)}, self._counts(extent - whole)
                    )
        elif extent == step and not shared:
            self.loops(rest, {**place, group: Step()}, counts)
        else:
            counter = "next" if extent % step else name
            with lines.block(
                counting(counter, *((end, step, start) if shared else (extent, step)))
            ):
                if extent % step:
                    lines.add(f"const ptrdiff_t {name} = mg_min(next, {extent - step});")
                self.loops(rest, {**place, group: Step(name)}, counts)

    def _formulas(self, block: Block, root: Expr, sums: Sums | None = None) -> Formulas:
        in_term = self.nest.fold is not None and root is self.nest.fold.term and sums is None
        return Formulas(
            self.lines, self._names, self.operands, block, root, in_term, sums and sums.sum
        )

    def _block(self, block: Block) -> None:
        nest, value, sums = self.nest, self.nest.value, Sums("", block.rows, 1)
        if nest.fold and self.tiling.across in self.tiling.inner:
            self._fold_lanes(nest.fold, block, sums)
        elif nest.fold:
            start, value = _without_start(value) if nest.fold.combiner == "add" else (None, value)
            self._fold_tile(nest.fold, block, sums, start)
        formulas = self._formulas(block, value, sums)
        for row, vector in sorted(block.cells()):
            formulas.store(value, nest.shift, row, vector)

    # ---- Folds ----

    def _declare(self, fold: Fold, names: Sequence[str], values: Sequence[str] = ()) -> None:
        empty = literal_text(identity(fold.combiner, fold.term.integer), fold.term.integer)
        pairs = [
            f"{name} = {value}"
            for name, value in itertools.zip_longest(names, values, fillvalue=empty)
        ]
        for first in range(0, len(pairs), 4):
            self.lines.add(f"{vector_type(fold.term)} {', '.join(pairs[first : first + 4])};")

    def _combine(self, fold: Fold, total: str, more: str) -> None:
        self.lines.add(f"{total} = {vector_type(fold.term)}_{fold.combiner}({total}, {more});")

    def _add_terms(self, fold: Fold, block: Block, sums: Sums, chain: int = 0) -> None:
        """One step of the fold, in each cell of the block."""
        formulas, term, kind = self._formulas(block, fold.term), fold.term, vector_type(fold.term)
        for row, vector in block.cells():
            total, count = sums.sum(row, vector, chain), block.counts[vector]
            if block.across in self.tiling.inner and count < block.lanes:
                empty = literal_text(identity(fold.combiner, term.integer), term.integer)
                each = formulas.text(term, row, vector)
                self._combine(fold, total, f"{kind}_select(vi_from_lane({count}), {empty}, {each})")
            elif (fold.combiner, term.op, kind) == ("add", "multiply", "vf"):
                factors = ", ".join(formulas.text(arg, row, vector) for arg in term.args)
                self.lines.add(f"{total} = vf_madd({total}, {factors});")
            else:
                self._combine(fold, total, formulas.text(term, row, vector))

    def _enter_inner(self, stack: ExitStack, place: Place) -> Place:
        """Opens all the fold's loops but the innermost."""
        for depth, group in enumerate(self.tiling.inner[:-1]):
            stack.enter_context(
                self.lines.block(counting(f"k{depth}", self.operands.extent(group)))
            )
            place = {**place, group: Step(f"k{depth}")}
        return place

    def _innermost(self, each: int, extent: int, unrolled: bool) -> Iterator[tuple[Step, int]]:
        """Opens a loop that takes so many steps a trip. Gives where each run of steps starts, and its length."""
        looped = 0 if unrolled or extent < 2 * each else extent // each * each
        if looped:
            with self.lines.block(counting("k", looped, each)):
                yield Step("k"), each
        for first in range(looped, extent, each):
            yield Step("", first), min(each, extent - first)

    def _fold_tile(self, fold: Fold, block: Block, sums: Sums, start: Expr | None) -> None:
        cells, last = sorted(block.cells()), self.tiling.inner[-1]
        starts = self._formulas(block, start, sums) if start is not None else None
        firsts = (
            [starts.text(start, *cell) for cell in cells] if starts and start is not None else []
        )
        self._declare(fold, [sums.sum(*cell) for cell in cells], firsts)
        extent = self.operands.extent(last)
        turns = chains(len(cells), extent, self.machine)
        product = self._products.loop_for(
            self.nest, self.operands, block, last, turns, self._in_order
        )
        others = [] if product else [(*cell, turn) for turn in range(1, turns) for cell in cells]
        self._declare(fold, [sums.sum(*other) for other in others])
        with ExitStack() as stack:
            place = self._enter_inner(stack, block.place)
            if product:
                self.takes_pipeline |= product.takes_pipeline
                with self.lines.block():
                    self.lines.add(product.text({**place, last: Step()}))
                return
            for (variable, first), count in self._innermost(
                turns, extent, extent * len(cells) <= _MOST_UNROLLED
            ):
                for turn in range(count):
                    step = replace(block, place={**place, last: Step(variable, first + turn)})
                    self._add_terms(fold, step, sums, turn)
        for row, vector, turn in others:
            self._combine(fold, sums.sum(row, vector), sums.sum(row, vector, turn))

    def _fold_lanes(self, fold: Fold, block: Block, sums: Sums) -> None:
        across, vectors = self.tiling.across, range(self.tiling.vectors)
        self._declare(
            fold, [sums.sum(row, vector) for row in range(block.rows) for vector in vectors]
        )
        with ExitStack() as stack:
            place = self._enter_inner(stack, block.place)
            for step, count in self._innermost(self._width, self.operands.extent(across), False):
                part = replace(
                    block, place={**place, across: step}, across=across, counts=self._counts(count)
                )
                self._add_terms(fold, part, sums)
        for row in range(block.rows):
            for vector in vectors[1:]:
                self._combine(fold, sums.sum(row, 0), sums.sum(row, vector))
            self.lines.add(
                f"VF_FOLD_LANES({sums.sum(row, 0)}, {vector_type(fold.term)}_{fold.combiner});"
            )

    def summary(self) -> str:
        def sizes(groups: Sequence[Group]) -> str:
            return " x ".join(str(self.operands.extent(group)) for group in groups) or "1"

        nest, tiling = self.nest, self.tiling
        if not nest.fold:
            verb = (
                "Copies" if nest.source else "Fills" if nest.value.op == "literal" else "Computes"
            )
            return f"{verb} {sizes(self.order)} elements."
        what = "products" if nest.is_product else "terms"
        noun = {"add": "sum", "multiply": "product", "min": "least", "max": "greatest"}[
            nest.fold.combiner
        ]
        way = (
            "with the terms in the lanes"
            if tiling.across in tiling.inner
            else f"in tiles of {tiling.rows} x {self._width}"
        )
        return f"Computes {sizes(self.order)} elements, each from the {noun} of {sizes(tiling.inner)} {what}, {way}."


def write_kernel(nest: Nest, machine: Machine, products: ProductLoops, in_order: bool) -> Call:
    """`in_order` says whether it is worth loops of their own for the in-order cores."""
    writer = _Writer(nest, machine, products, in_order)
    writer.loops(writer.order, {})
    parameters = writer.operands.parameters + ["mg_pipeline pipeline"] * writer.takes_pipeline
    parameters += ["ptrdiff_t first", "ptrdiff_t end"] * bool(writer.pieces)
    kernel = Kernel(tuple(parameters), str(writer.lines), writer.summary(), writer.pieces)
    return Call(kernel, writer.operands.arguments, writer.takes_pipeline, writer.tiling.cost)
