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
from mobilegemm.compiler.sizes import (
    Extent,
    Size,
    highest,
    larger,
)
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
    is_shared: bool
    """Whether threads can share it. It then takes a range of the trips of its outermost loop."""


class Call(NamedTuple):
    kernel: Kernel
    arguments: list[Argument]
    takes_pipeline: bool
    pieces: Extent
    """Those trips."""
    cost: float


class _Span(NamedTuple):
    """A loop's counter and its ends, in C."""

    name: str
    start: str
    end: str


Counts = tuple[int | str, ...]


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
        self.pieces: Extent = 0
        if tiling.cost >= _WORTH_SHARING and self.order and not nest.is_scatter and not in_place:
            first = next(
                (g for g in self.order if self._trips(g) >= 6), max(self.order, key=self._trips)
            )
            self.order.sort(key=lambda group: group != first)
            self.pieces = larger(-(-self.operands.count(first) // self._step(first)), 1)

    def _step(self, group: Group) -> int:
        return {self.tiling.down: self.tiling.rows, self.tiling.across: self._width}.get(group, 1)

    def _trips(self, group: Group) -> int:
        return -(-self.operands.extent(group) // self._step(group))

    def _loop_order(self) -> list[Group]:
        """From the outermost in. The larger operand of a product is read once, as the other repeats."""
        tiling, out = self.tiling, self.operands.out
        if self.nest.is_scatter:
            return list(tiling.outer)
        tile = [group for group in (tiling.down, tiling.across) if group in tiling.outer]
        others = sorted(set(tiling.outer) - set(tile), key=lambda g: (-abs(out.strides[g]), g))
        if len(tile) < 2 or not self.nest.fold:
            return others + tile
        sizes = {tiling.down: 0, tiling.across: 0}
        for x in self.nest.fold.term.args if self.nest.is_product else ():
            at = x.data.at
            for group in (group for group in tile if self.operands.loops(group) & set(at.loops)):
                reach = min(
                    math.prod(loop.extent for loop in at.loops), highest(at.most - at.least) + 1
                )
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

    def loops(self, order: Sequence[Group], block: Block) -> None:
        """Opens the outer loops in turn. Each goes through its body once for each shape of block."""
        if not order:
            self._block(block)
            return
        group, shared = order[0], bool(self.pieces) and not block.place
        name = {self.tiling.down: "row", self.tiling.across: "column"}.get(
            group, f"i{len(block.place)}"
        )
        start, end = (f"{self._step(group)} * {x}".removeprefix("1 * ") for x in ("first", "end"))
        bound = self.operands.bound(group)
        span = _Span(name, start, f"mg_min({end}, {bound})") if shared else _Span(name, "0", bound)
        if group == self.tiling.across:
            for step, counts in self._columns(span, self.operands.count(group), shared):
                self.loops(
                    order[1:],
                    replace(block, place={**block.place, group: step}, across=group, counts=counts),
                )
        else:
            for step, rows in self._rows(
                span, self.operands.count(group), self._step(group), shared
            ):
                own = {"down": group, "rows": rows} if group == self.tiling.down else {}
                self.loops(order[1:], replace(block, place={**block.place, group: step}, **own))  # type: ignore[arg-type]

    def _columns(
        self, span: _Span, count: Extent, shared: bool = False
    ) -> Iterator[tuple[Step, Counts]]:
        """Whole tiles, and then what is left. Gives each block's start and its vectors' counts."""
        (name, start, end), lines, width, lanes = span, self.lines, self._width, self.machine.lanes
        if isinstance(count, Size):
            with lines.block():
                lines.add(f"ptrdiff_t {name} = {start};")
                with lines.block(f"for (; {name} + {width} <= {end}; {name} += {width})"):
                    yield Step(name), self._counts(width)
                with lines.block(f"for (; {name} < {end}; {name} += {lanes})"):
                    yield Step(name), (f"mg_min({end} - {name}, LANES)",)
            return
        whole = count // width * width
        if whole > width or (whole and shared):
            with lines.block(
                counting(name, f"mg_min({width} * end, {whole})" if shared else whole, width, start)
            ):
                yield Step(name), self._counts(width)
        elif whole:
            with lines.block():
                yield Step(), self._counts(width)
        if whole < count:
            with lines.block(f"if (end == {self.pieces})" if shared else ""):
                yield Step("", whole), self._counts(count - whole)

    def _rows(
        self, span: _Span, count: Extent, tallest: int, shared: bool
    ) -> Iterator[tuple[Step, int]]:
        """Gives each block's start and its height."""
        (name, start, end), lines = span, self.lines
        if count == tallest and not shared:
            yield Step(), tallest
        elif count % tallest == 0:
            with lines.block(counting(name, end, tallest, start)):
                yield Step(name), tallest
        elif not isinstance(count, Size):  # the last tile steps back, and computes some rows again
            with lines.block(counting("next", end, tallest, start)):
                lines.add(f"const ptrdiff_t {name} = mg_min(next, {count - tallest});")
                yield Step(name), tallest
        else:
            heights = range(tallest, 0, -1 if self.nest.is_product else 1 - tallest)
            left = f"{end} - {name}"
            with lines.block(
                f"for (ptrdiff_t {name} = {start}, height; {name} < {end}; {name} += height)"
            ):
                chosen = (
                    f"mg_tile_rows({left}, {tallest})"
                    if self.nest.is_product
                    else f"{left} < {tallest} ? 1 : {tallest}"
                )
                lines.add(f"height = {chosen};")
                for height in heights:
                    with lines.block(f"if (height == {height})"):
                        yield Step(name), height

    def _formulas(self, block: Block, root: Expr, sums: Sums | None = None) -> Formulas:
        in_term = self.nest.fold is not None and root is self.nest.fold.term and sums is None
        return Formulas(
            self.lines, self._names, self.operands, block, root, in_term, sums.sum if sums else None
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
            if block.across in self.tiling.inner and count != block.lanes:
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
            stack.enter_context(self.lines.block(counting(f"k{depth}", self.operands.bound(group))))
            place = {**place, group: Step(f"k{depth}")}
        return place

    def _steps(self, each: int, unrolled: bool) -> Iterator[list[Step]]:
        """The fold's innermost loop, so many steps a trip. Gives the steps of each run in turn."""
        last = self.tiling.inner[-1]
        count, bound = self.operands.count(last), self.operands.bound(last)
        if isinstance(count, Size):
            with self.lines.block(counting("k", f"{bound} - {each - 1}", each)):
                yield [Step("k", turn) for turn in range(each)]
            if each > 1:
                with self.lines.block(counting("k", bound, 1, f"{bound} & -{each}")):
                    yield [Step("k")]
            return
        looped = 0 if unrolled or count < 2 * each else count // each * each
        if looped:
            with self.lines.block(counting("k", looped, each)):
                yield [Step("k", turn) for turn in range(each)]
        for first in range(looped, count, each):
            yield [Step("", at) for at in range(first, min(first + each, count))]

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
            self.nest,
            self.operands,
            block,
            last,
            turns,
            self._in_order and block.rows == self.tiling.rows,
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
            for steps in self._steps(turns, extent * len(cells) <= _MOST_UNROLLED):
                for turn, step in enumerate(steps):
                    self._add_terms(fold, replace(block, place={**place, last: step}), sums, turn)
        for row, vector, turn in others:
            self._combine(fold, sums.sum(row, vector), sums.sum(row, vector, turn))

    def _fold_lanes(self, fold: Fold, block: Block, sums: Sums) -> None:
        across, vectors = self.tiling.across, range(self.tiling.vectors)
        self._declare(
            fold, [sums.sum(row, vector) for row in range(block.rows) for vector in vectors]
        )
        with ExitStack() as stack:
            place = self._enter_inner(stack, block.place)
            span = _Span("k", "0", self.operands.bound(across))
            for step, counts in self._columns(span, self.operands.count(across)):
                self._add_terms(
                    fold,
                    replace(block, place={**place, across: step}, across=across, counts=counts),
                    sums,
                )
        for row in range(block.rows):
            for vector in vectors[1:]:
                self._combine(fold, sums.sum(row, 0), sums.sum(row, vector))
            self.lines.add(
                f"VF_FOLD_LANES({sums.sum(row, 0)}, {vector_type(fold.term)}_{fold.combiner});"
            )

    def summary(self) -> str:
        def sizes(groups: Sequence[Group]) -> str:
            return " x ".join(str(self.operands.count(group)) for group in groups) or "1"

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
    writer.loops(writer.order, Block({}, (), (1,), machine.lanes))
    parameters = writer.operands.parameters + ["mg_pipeline pipeline"] * writer.takes_pipeline
    parameters += ["ptrdiff_t first", "ptrdiff_t end"] * bool(writer.pieces)
    kernel = Kernel(tuple(parameters), str(writer.lines), writer.summary(), bool(writer.pieces))
    return Call(
        kernel, writer.operands.arguments, writer.takes_pipeline, writer.pieces, writer.tiling.cost
    )
