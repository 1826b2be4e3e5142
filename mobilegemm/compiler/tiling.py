"""Choosing how a nest runs: which loop fills the vectors, and how large a tile stays in registers.

The choice is made on a `Form`, which holds only extents and strides, so that many layouts can be
tried quickly. Costs are in vector instructions, and are only compared with each other.
"""

import math
from collections.abc import Iterator
from functools import lru_cache
from typing import Literal, NamedTuple

from mobilegemm.hardware.vector import FloatVector

Group = tuple[int, ...]
"""Loops that run as one, by their places in the form, from the slowest to the fastest."""

WIDE_PANEL = 32
"""Floats across a panel of a large constant on x86, so that all its tiers share one copy."""
LARGE_CONSTANT = 1 << 15
_MOST_SPREAD = 1024
_MOST_IN_A_STEP, _MOST_SLIDING_TAPS = 96, 9
_MOST_NARROWED = 12
"""The vectors in a trip that only scales a row and stores it as halves."""
_TALLEST_VARYING = 6
"""Rows with a run-time size need a tile of every height up to the tallest."""
_VARYING_LANES = 1.3
"""How much more vectors along a run-time size cost, since calls are often far below the largest."""
_CALL, _LOOP, _CODE = 12, 2, 0.4


class Machine(NamedTuple):
    """What a plan depends on. Tiers that agree on it share their layouts and their code."""

    lanes: int
    registers: int
    in_flight: int
    by_lane: bool
    """Whether it multiplies by one lane of a register, and so loads a row four steps at a time."""
    tallest: int
    product_tiles: tuple[tuple[int, int], ...] = ()
    """If there are any, the rows and vectors that a product must use wherever one of them fits."""
    unsigned_bytes: bool = False
    """Whether its dot product of bytes takes unsigned inputs."""
    half_sums: bool = False
    """Whether it multiplies and adds half floats."""

    @staticmethod
    def of(vector: FloatVector) -> "Machine":
        by_lane = bool(vector.madd_lane)
        tallest = vector.rows if by_lane else vector.registers // 2 - 2
        return Machine(vector.lanes, vector.registers, vector.in_flight, by_lane, tallest)


class Use(NamedTuple):
    """One operand. A packed one is a constant that gets whatever layout suits the tile."""

    kind: Literal["store", "load", "packed", "position", "shift", "store shift"]
    in_term: bool
    strides: tuple[int, ...]
    """Along each loop. For a packed one and a shift, all that counts is which are zero."""
    halves: bool = False
    """Whether it should stay in half floats, and so run along the vectors or go in pairs."""


class Form(NamedTuple):
    extents: tuple[int, ...]
    outer: int
    """How many of the loops are the nest's own. The rest are its fold's."""
    uses: tuple[Use, ...]
    term_cost: int
    value_cost: int
    product: bool
    serial: bool
    repeated: bool
    """Whether it runs within a loop, as a recurrent layer's step does."""
    varying: tuple[bool, ...]
    """Which loops have a run-time size, of which `extents` has the largest."""


class Tiling(NamedTuple):
    cost: float
    outer: tuple[Group, ...]
    inner: tuple[Group, ...]
    """The fold's, from the outermost in."""
    across: Group
    """The one that fills the vectors, or none. If it is the fold's, lanes are combined last."""
    down: Group = ()
    """The one whose rows share a tile, or none."""
    rows: int = 1
    vectors: int = 1
    slide: int = 0
    """If the fold's innermost loop goes the way of the rows, its steps from one row to the next.

    The tile is then a sliding window, and loads each vector once for all the taps that meet it.
    """
    pairs: bool = False
    """Whether it multiplies in half floats, as a `Tile` of `pairs` does."""


def chains(sums: int, depth: int, machine: Machine) -> int:
    """How many sets of sums take turns, so that a small tile doesn't wait for its own results."""
    count = 1
    while count < 4 and 8 * count <= depth:
        if 2 * count * sums > min(machine.in_flight, machine.registers // 2):
            break
        count *= 2
    return count


def extent_of(group: Group, form: Form) -> int:
    return math.prod(form.extents[loop] for loop in group)


def is_varying(group: Group, form: Form) -> bool:
    """Only a group's slowest loop can be."""
    return bool(group) and form.varying[group[0]]


def _stride(use: Use, group: Group) -> int:
    if use.kind in ("packed", "shift", "store shift"):
        return int(any(use.strides[loop] for loop in group))
    return use.strides[group[-1]] if group else 0


def _continues(slow: Group, fast: Group, form: Form, machine: Machine) -> bool:
    """Whether one loop takes up where another leaves off, in every operand."""
    if is_varying(fast, form):
        return False
    extent = extent_of(fast, form)
    for use in form.uses:
        outer, inner = _stride(use, slow), _stride(use, fast)
        if use.kind == "packed":
            # A small constant may be written out again for each row, if that fills the vectors.
            small = not use.in_term and extent * extent_of(slow, form) <= _MOST_SPREAD
            if outer != inner and not (small and extent % machine.lanes):
                return False
        elif not use.kind.endswith("shift") and outer != inner * extent:
            return False
    return True


def _merged(loops: range, form: Form, machine: Machine) -> list[Group]:
    groups: list[Group] = [(loop,) for loop in loops]
    while True:
        pairs = ((a, b) for b in reversed(groups) for a in groups if a != b)
        pair = next((pair for pair in pairs if _continues(*pair, form, machine)), None)
        if pair is None:
            return groups
        groups = [pair[0] + pair[1] if g == pair[1] else g for g in groups if g != pair[0]]


def _access_cost(use: Use, across: Group, step: Group, form: Form, machine: Machine) -> float:
    """Of one vector. `step` is the innermost loop of the fold."""
    stride, lanes, extent = _stride(use, across), machine.lanes, extent_of(across, form)
    filled = extent / -(-extent // lanes)
    if use.kind == "store shift":
        return math.inf if stride else 0
    if use.kind in ("position", "shift"):
        return 1 if use.kind == "position" else 3 * filled * stride
    if use.kind == "store":
        return 1.5 + 0.5 * (extent % lanes > 0) if stride in (0, 1) else 3 * filled
    if stride == 0 and use.halves:
        return 16
    if stride == 0:
        by_lane = machine.by_lane and form.product and use.in_term and _stride(use, step) == 1
        return 0.25 if by_lane and extent_of(step, form) >= 4 else 1 + 0.5 * machine.by_lane
    if stride == 1:
        straddles = lanes == 16 and use.kind == "load" and extent >= lanes
        return 1.6 if straddles and any(s % lanes for s in use.strides if s != 1) else 1
    if stride in (2, -1) and extent >= lanes:
        return 4
    return (2.25 if stride in (3, 4) else 2.5) * filled  # as an image's channels are, in few lines


class _Traffic(NamedTuple):
    """What some operands cost, by whether they differ from row to row and from vector to vector."""

    once: float = 0
    by_vector: float = 0
    by_row: float = 0
    by_both: float = 0

    def of_tile(self, rows: int, vectors: int) -> float:
        return self.once + self.by_vector * vectors + (self.by_row + self.by_both * vectors) * rows


def _traffic(uses: list[tuple[Use, float]], across: Group, down: Group) -> _Traffic:
    costs = [0.0] * 4
    for use, each in uses:
        costs[2 * bool(_stride(use, down)) + bool(_stride(use, across))] += each
    return _Traffic(*costs)


class _Work(NamedTuple):
    """A fold, once its vector and its rows are chosen."""

    width: int
    height: int
    depth: int
    innermost: int
    """The extent of the fold's innermost loop."""
    term: _Traffic
    value: _Traffic
    term_cost: int
    value_cost: int
    product: bool
    broadcasts: bool
    """Whether it is a product of vectors and single numbers, as the assembly loops compute."""
    tallest: int
    slide: int
    sliding: float
    """The cost of one of the loads that slide, which `term` leaves out."""
    widest: int
    panelled: bool
    """Whether a tile's width must suit `WIDE_PANEL`."""


def _step_cost(work: _Work, rows: int, vectors: int, machine: Machine) -> float:
    arithmetic, loads = rows * vectors * work.term_cost, work.term.of_tile(rows, vectors)
    loads += work.sliding * vectors * ((rows - 1) * work.slide / work.innermost + 1)
    if machine.by_lane:  # phones' little cores issue little beside a multiply-add
        busy = (
            arithmetic
            + 0.75 * loads
            + (0 if work.slide else 0.5 if work.broadcasts and vectors % 2 == 0 else 2)
        )
    else:
        busy = max(arithmetic, loads) + 0.15 * min(arithmetic, loads) + 0.3
    return max(busy, machine.in_flight / chains(rows * vectors, work.innermost, machine))


def _spare_registers(work: _Work, rows: int, vectors: int, machine: Machine) -> int:
    """What a step needs beside the sums. Compilers spill a tile that leaves them none over."""
    if work.slide:
        held = work.innermost + 3 + (not machine.by_lane)
    elif machine.by_lane:
        held = rows + 4
    else:  # without a fused multiply-add, the product takes one more
        held = min(rows, vectors) + 2 + (machine.lanes == 4 and machine.registers > 8)
    # Without an instruction of its own, x86's product of bytes takes a constant and |x| too.
    return held + (work.term_cost > 1) * (2 + (work.product and not machine.by_lane))


def _shapes(work: _Work, machine: Machine) -> Iterator[tuple[int, int]]:
    """The tiles that fit in the registers."""
    count = -(-work.width // machine.lanes)
    for vectors in range(1, min(count, work.widest) + 1):
        width, last = (
            vectors * machine.lanes,
            -(-(work.width % (vectors * machine.lanes)) // machine.lanes),
        )
        if work.panelled and WIDE_PANEL % width and (width % WIDE_PANEL or machine.lanes < 16):
            continue
        # An odd width has no assembly loop, and the compiler's own spills 16 registers.
        odd = any(n > 1 and n % 2 for n in (vectors, last))
        if odd and work.broadcasts and machine.by_lane and machine.registers <= 16:
            continue
        for rows in range(1, min(work.height, work.tallest) + 1):
            each = work.term_cost * (work.innermost if work.slide else 1) + work.value_cost // 4
            fits = (
                rows * vectors + _spare_registers(work, rows, vectors, machine) <= machine.registers
            )
            if rows * vectors == 1 or (fits and rows * vectors * each <= _MOST_IN_A_STEP):
                yield rows, vectors


@lru_cache(maxsize=1 << 16)
def _best_tile(work: _Work, repeats: int, machine: Machine) -> tuple[float, int, int]:
    """The cost, rows and vectors. The last tile of rows steps back to overlap the others."""

    def tile_cost(rows: int, vectors: int) -> float:
        loops = _LOOP * (work.depth // work.innermost) + 2 * _LOOP
        ending = rows * vectors * (work.value_cost + 0.5) + work.value.of_tile(rows, vectors)
        return work.depth * _step_cost(work, rows, vectors, machine) + loops + ending

    def whole_cost(rows: int, vectors: int) -> float:
        whole, rest = divmod(work.width, vectors * machine.lanes)
        last = -(-rest // machine.lanes)
        strip = whole * tile_cost(rows, vectors) + (tile_cost(rows, last) if last else 0)
        code = rows * (vectors * bool(whole) + last) * (4 * work.term_cost + work.value_cost + 2)
        return repeats * -(-work.height // rows) * strip + _CODE * code

    shapes = list(_shapes(work, machine))
    required = [shape for shape in shapes if work.product and shape in machine.product_tiles]
    return min((whole_cost(*shape), *shape) for shape in required or shapes)


def is_large(use: Use, form: Form) -> bool:
    """Whether it is a constant that is worth one copy for every tile and tier."""
    size = math.prod(extent for extent, s in zip(form.extents, use.strides, strict=True) if s)
    return use.kind == "packed" and use.in_term and size >= LARGE_CONSTANT


def _inner_order(inner: list[Group], across: Group, form: Form) -> list[Group]:
    """The innermost is the longest along which every broadcast operand is dense."""

    def merit(group: Group) -> tuple[bool, int]:
        spread = (x for x in form.uses if x.in_term and not _stride(x, across))
        extent = extent_of(group, form)
        return extent >= 4 and all(_stride(use, group) == 1 for use in spread), extent

    return sorted(inner, key=merit)


def _slide(use: Use, down: Group, step: Group, form: Form) -> int:
    """The steps that take an operand from one row's place to the next's, if few enough to share."""
    row, tap, taps = _stride(use, down), _stride(use, step), extent_of(step, form)
    if use.kind != "load" or not use.in_term or not tap or row % tap or is_varying(step, form):
        return 0
    return row // tap if 0 < row // tap < taps <= _MOST_SLIDING_TAPS else 0


def _work(
    form: Form, machine: Machine, across: Group, down: Group, step: Group, slides: bool
) -> _Work:
    costs = [(use, _access_cost(use, across, step, form, machine)) for use in form.uses]
    sliding = [
        x for x in costs if slides and _stride(x[0], across) and _slide(x[0], down, step, form)
    ][:1]
    terms = [x for x in costs if x[0].in_term and x not in sliding]
    width, tallest = extent_of(across, form), machine.registers if sliding else machine.tallest
    wide = any(is_large(use, form) and _stride(use, across) for use in form.uses)
    # A recurrent step keeps some of its weights cached only if each tile takes few of them.
    recurrent = form.repeated and wide and not down and not machine.by_lane and machine.lanes > 4
    return _Work(
        width=width,
        height=extent_of(down, form),
        depth=math.prod(form.extents[form.outer :]),
        innermost=extent_of(step, form),
        term=_traffic(terms, across, down),
        value=_traffic([x for x in costs if not x[0].in_term], across, down),
        term_cost=form.term_cost,
        value_cost=form.value_cost,
        product=form.product,
        broadcasts=form.product
        and not sliding
        and not all(_stride(use, across) for use, _ in terms),
        tallest=min(tallest, _TALLEST_VARYING) if is_varying(down, form) else tallest,
        slide=sum(_slide(use, down, step, form) for use, _ in sliding),
        sliding=sum(cost for _, cost in sliding),
        widest=WIDE_PANEL // machine.lanes
        if recurrent
        else min(machine.registers // (2 * form.term_cost if form.product else 2), 8),
        panelled=wide and not machine.by_lane and width >= 4 * WIDE_PANEL,
    )


def _in_pairs(form: Form, machine: Machine, plain: Tiling) -> Iterator[Tiling]:
    """The same loops in half floats, if the inputs are halves and lie in aligned pairs."""
    across, down, step = plain.across, plain.down, plain.inner[-1]
    terms = {use.kind: use for use in form.uses if use.in_term}
    x, weights = terms.get("load"), terms.get("packed")
    if not x or not weights or not x.halves or _stride(x, across) or not _stride(weights, across):
        return
    others = (_stride(x, group) for group in (*plain.outer, *plain.inner[:-1]))
    if _stride(x, step) != 1 or not _stride(weights, step) or any(s % 2 for s in others):
        return
    # Here a vector is one of halves, which becomes two of floats.
    work = _work(form, machine, across, down, step, slides=False)
    work = work._replace(
        term=_Traffic(by_vector=0.25, by_row=0.125),
        value=_Traffic(
            work.value.once, 2 * work.value.by_vector, work.value.by_row, 2 * work.value.by_both
        ),
        value_cost=2 * work.value_cost + 2,
        broadcasts=False,
        tallest=1 if _stride(weights, down) else work.tallest,
        widest=machine.registers // 4,  # each vector takes a pointer, and 32-bit ARM has few
    )
    repeats = math.prod(form.extents[: form.outer]) // work.width // work.height
    # Where there are many registers, four more are spent on loading a whole cache line at once.
    registers = machine.registers - 4 * (machine.registers > 16)
    halves = machine._replace(lanes=2 * machine.lanes, registers=registers, product_tiles=())
    cost, rows, vectors = _best_tile(work, repeats, halves)
    yield plain._replace(cost=cost, rows=rows, vectors=2 * vectors, pairs=True)


def _tiled_folds(
    form: Form, machine: Machine, outer: list[Group], inner: list[Group]
) -> Iterator[Tiling]:
    points = math.prod(form.extents[: form.outer])
    for across in outer or [()]:
        usual = _inner_order(inner, across, form)
        for down in [group for group in outer if group != across] or [()]:
            if machine.half_sums and form.product:
                plain = Tiling(0, tuple(outer), tuple(usual), across, down)
                yield from _in_pairs(form, machine, plain)
            sliding = [g for g in inner if any(_slide(use, down, g, form) for use in form.uses)]
            for step, slides in [(usual[-1], False), *((group, True) for group in sliding)]:
                work, order = (
                    _work(form, machine, across, down, step, slides),
                    (*(g for g in usual if g != step), step),
                )
                cost, rows, vectors = _best_tile(work, points // work.width // work.height, machine)
                yield Tiling(
                    cost, tuple(outer), order, across, down, rows, vectors, work.slide * (rows > 1)
                )


def _lane_folds(
    form: Form, machine: Machine, outer: list[Group], inner: list[Group]
) -> Iterator[Tiling]:
    """Those that fill the vectors from the fold's own loops, as a dot product does."""
    points, depth = math.prod(form.extents[: form.outer]), math.prod(form.extents[form.outer :])
    for across in inner:
        count = -(-extent_of(across, form) // machine.lanes)
        steps, order = (
            depth // extent_of(across, form),
            (*(g for g in inner if g != across), across),
        )
        terms = [(x, _access_cost(x, across, (), form, machine)) for x in form.uses if x.in_term]
        ending = (
            form.value_cost + 2 * machine.lanes.bit_length() + 2 * (len(form.uses) - len(terms))
        )
        masked = 2 * (extent_of(across, form) % machine.lanes > 0)
        for down in outer or [()]:
            height, traffic = extent_of(down, form), _traffic(terms, across, down)
            for rows in (1, 2, 3, 4, 6, 8):
                if rows > 1 and (rows > height or rows * form.term_cost > machine.registers // 4):
                    break
                vectors = max(min(count, machine.in_flight // rows // form.term_cost, 4), 1)
                busy = rows * form.term_cost + 0.75 * traffic.of_tile(rows, 1) + 1 / vectors
                step = max(busy, machine.in_flight / vectors / 2)
                tile = steps * (count * step + rows * masked + _LOOP) + rows * (ending + vectors)
                cost = points // height * -(-height // rows) * tile + _CODE * rows * ending
                yield Tiling(cost, tuple(outer), order, across, down, rows, vectors)


def _maps(form: Form, machine: Machine, outer: list[Group]) -> Iterator[Tiling]:
    # With no loop across the lanes, it goes one element at a time, which a store's shift may need.
    for across in [*outer, ()]:
        count = -(-extent_of(across, form) // machine.lanes)
        costs = [(use, _access_cost(use, across, (), form, machine)) for use in form.uses]
        traffic = _traffic(costs, across, ())
        each = form.value_cost + traffic.by_vector
        # Light work is unrolled to save on the loop, and heavy work to overlap its latency.
        most = 4 if each <= 8 else 2 if each <= 48 and machine.registers > 16 else 1
        vectors = min(count, _MOST_NARROWED if form.uses[0].halves else most)
        line = count * each + traffic.once + _LOOP * (1 + count // vectors)
        lines = math.prod(form.extents) // extent_of(across, form)
        yield Tiling(lines * line, tuple(outer), (), across, vectors=vectors)


@lru_cache(maxsize=1 << 16)
def choose_tiling(form: Form, machine: Machine) -> Tiling:
    if form.serial:
        each = form.value_cost + 2 * len(form.uses)
        return Tiling(
            each * math.prod(form.extents), tuple((n,) for n in range(form.outer)), (), ()
        )
    outer = _merged(range(form.outer), form, machine)
    inner = _merged(range(form.outer, len(form.extents)), form, machine)
    if inner:
        choices = [
            *_tiled_folds(form, machine, outer, inner),
            *_lane_folds(form, machine, outer, inner),
        ]
    else:
        choices = list(_maps(form, machine, outer))
    weighed = (
        x._replace(cost=x.cost * (_VARYING_LANES if is_varying(x.across, form) else 1))
        for x in choices
    )
    best = min(weighed, key=lambda tiling: tiling.cost)
    return best._replace(cost=best.cost + _CALL)
