"""Cases for embedding lookups and bags."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mobilegemm.codegen.ops.embedding import ROWS, widest_sum
from mobilegemm.hardware.isa import Isa
from mobilegemm.layers.precisions import PRECISIONS
from mobilegemm.measure.jobs.job import Job, Placed
from mobilegemm.measure.verifying.case import Case, Suite, changes, laid_out, title
from mobilegemm.recipes.recipe import Recipe
from mobilegemm.reference import embedding as reference
from mobilegemm.reference.expected import Expected
from mobilegemm.runtime.arrays import element_strides


class Operands(NamedTuple):
    """A case's data, laid out, for any back end."""

    table: reference.Table
    ids: NDArray[Any]
    out: NDArray[Any]
    expected: Expected
    offsets: NDArray[Any] | None = None


def _list(job: Job, values: NDArray[Any], from_end: bool = False) -> dict[str, Any]:
    """`mg_ids` for a 1-D view."""
    return {
        "data": job.place(values),
        "count": len(values),
        "stride": values.strides[0] // values.itemsize,
        "is_int64": values.itemsize == 8,
        "from_end": from_end,
    }


def _matrix_strides(view: NDArray[Any]) -> dict[str, int]:
    row, column = element_strides(view)
    return {"row_stride": row, "column_stride": column}


@dataclass(frozen=True)
class TableCase(ABC):
    """`count` ids into a table of `rows` x `columns`. Layouts are as `laid_out` spells them."""

    rows: int
    columns: int
    count: int
    table: str = "dense"
    out: str = "dense"
    ids: str = "dense"
    id_type: str = "int64"
    negative_ids: bool = False
    bad_id: int | None = None
    """Replaces the last id, so that the call must be refused with nothing written."""

    @abstractmethod
    def operands(self, rng: np.random.Generator) -> Operands: ...

    @abstractmethod
    def _call(self, job: Job, operands: Operands, out: Placed) -> tuple[str, dict[str, Any]]:
        """The function, and its arguments but for the ids and the context."""

    def _ids(self, rng: np.random.Generator) -> NDArray[Any]:
        """They reach both ends of the table, where the inaccessible pages are."""
        lowest = -self.rows if self.negative_ids else 0
        ids = rng.integers(lowest, self.rows, self.count).astype(self.id_type)
        ids[:1], ids[-1:] = lowest, self.rows - 1
        return laid_out(ids, self.ids, self.rows)

    def __call__(self, job: Job, rng: np.random.Generator) -> None:
        operands = self.operands(rng)
        if self.bad_id is not None:
            operands.ids[-1] = self.bad_id
        output = job.place(operands.out)
        function, arguments = self._call(job, operands, output)
        arguments |= {"ids": _list(job, operands.ids, self.negative_ids), "context": job.context()}
        if self.bad_id is None:
            job.main_call(function, **arguments)
            job.expect(output, operands.expected)
            return
        statuses: list[int] = []
        job.call(function, statuses.append, **arguments)
        refusal = [job.api.value("MG_ERROR_INDEX")]
        job.read(output.pointer, lambda _: None if statuses == refusal else "a bad id was accepted")
        job.expect(output, Expected(operands.out))

    def case(self, kernel: str = "", name: str = "", **settings: Any) -> Case:
        changed = changes(self, type(self)(self.rows, self.columns, self.count), "weight")
        sizes = f"{self.count} of {self.rows}x{self.columns}"
        name = name or title(f"{type(self).__name__.lower()} {sizes}", changed | settings)
        return Case(name, self, kernel, self.count * self.columns, settings)


@dataclass(frozen=True)
class Gather(TableCase):
    """A lookup that copies elements of `dtype`, from rows of shape (*planes, columns)."""

    dtype: str = "float32"
    planes: tuple[int, ...] = ()

    def operands(self, rng: np.random.Generator) -> Operands:
        row = (*self.planes, self.columns)
        values = rng.integers(0, 100, (self.rows, *row), np.int8).astype(self.dtype)
        table, ids = reference.Table(laid_out(values, self.table, 101)), self._ids(rng)
        out = laid_out(np.full((self.count, *row), 102, self.dtype), self.out, 103)
        return Operands(table, ids, out, reference.lookup(table, ids))

    def _call(self, job: Job, operands: Operands, out: Placed) -> tuple[str, dict[str, Any]]:
        table = operands.table.values
        axes = {"shape": table.shape, "table_strides": table.strides}
        axes["out_strides"] = operands.out.strides
        layout = {key: job.place(np.array(numbers, np.int64)) for key, numbers in axes.items()}
        return "mg_embedding_gather", {
            "layout": {"element_size": table.itemsize, "rank": table.ndim, **layout},
            "table": job.place(table),
            "out": out,
        }


@dataclass(frozen=True)
class Lookup(TableCase):
    """A lookup that gives floats."""

    precision: str = "f32"
    weight: NDArray[Any] | None = field(default=None, compare=False, repr=False)
    """The float table, in place of a random one."""

    def _table(self, rng: np.random.Generator) -> reference.Table:
        weight = self.weight
        if weight is None:
            weight = rng.standard_normal((self.rows, self.columns), np.float32)
        values, scales = reference.stored(weight.reshape(self.rows, self.columns), self.precision)
        filler = np.nan if scales is None else -128
        return reference.Table(laid_out(values, self.table, filler), scales)

    def _out(self, rows: int) -> NDArray[Any]:
        return laid_out(np.full((rows, self.columns), np.nan, np.float32), self.out)

    def operands(self, rng: np.random.Generator) -> Operands:
        table, ids = self._table(rng), self._ids(rng)
        return Operands(table, ids, self._out(self.count), reference.lookup(table, ids))

    def _call(self, job: Job, operands: Operands, out: Placed) -> tuple[str, dict[str, Any]]:
        values, scales = operands.table
        table = {
            "data": job.place(values),
            "rows": self.rows,
            "columns": self.columns,
            **_matrix_strides(values),
            "precision": f"MG_{self.precision.upper()}",
            "scales": None if scales is None else job.place(scales),
        }
        return "mg_embedding_lookup", {"table": table, "out": out, **_matrix_strides(operands.out)}


@dataclass(frozen=True)
class Bag(Lookup):
    """The ids fall into `bags` of equal length, or with `ragged` of any lengths."""

    bags: int = 1
    mode: str = "sum"
    ragged: bool = False

    def operands(self, rng: np.random.Generator) -> Operands:
        table, ids = self._table(rng), self._ids(rng)
        starts = np.arange(self.bags) * (self.count // max(self.bags, 1))
        if self.ragged:
            starts[1:] = np.sort(rng.integers(0, self.count + 1, self.bags))[1:]
        expected = reference.bag(table, ids, starts, self.mode)
        offsets = laid_out(starts.astype(self.id_type), self.ids, -1) if self.ragged else None
        return Operands(table, ids, self._out(self.bags), expected, offsets)

    def _call(self, job: Job, operands: Operands, out: Placed) -> tuple[str, dict[str, Any]]:
        offsets = {"count": self.bags} if operands.offsets is None else _list(job, operands.offsets)
        bags = {"offsets": offsets, "mode": f"MG_BAG_{self.mode.upper()}"}
        return "mg_embedding_bag", super()._call(job, operands, out)[1] | {"bags": bags}


def _kernel_checks(isa: Isa) -> Iterator[Case]:
    """Widths that reach each loop of each kernel, with a row against a page at either end."""
    lanes, guards = isa.vector.lanes, ("end", "start")
    for size, guard in itertools.product((1, 3, 4, 7, 8, 15, 16, 17, 63, 64, 65, 200), guards):
        yield Gather(5, size, 7, out="padded", dtype="int8").case("rows_copy", guard=guard)
    widths = (lanes - 1, lanes, lanes + 1, (3 * widest_sum(isa) - 1) * lanes + 3)
    for precision, columns, guard in itertools.product(PRECISIONS, widths, guards):
        lookup = Lookup(5, columns, 7, out="padded", precision=precision)
        yield lookup.case(f"rows_expand_{precision}", guard=guard)
        bag = Bag(5, columns, 280, out="padded", precision=precision, bags=2, mode="mean")
        yield bag.case(f"rows_sum_{precision}", guard=guard)


def _driver_checks() -> Iterator[Case]:
    # The two sides' padding differs, so that a copy of whole blocks can't pass.
    pairs = (("padded", "ld=50"), ("dense", "spaced+reversed"), ("transposed+reversed", "dense"))
    for table, out in pairs:
        for dtype in ("int8", "float16", "float32", "float64"):
            yield Gather(6, 5, 9, table, out, dtype=dtype, planes=(2, 3)).case()
        for precision in PRECISIONS:
            yield Lookup(6, 19, 9, table, out, precision=precision).case()
            yield Bag(6, 19, 300, table, out, precision=precision, bags=3).case()
    for kind in (Gather, Lookup, Bag):
        for id_type, ids in (("int32", "dense"), ("int32", "spaced"), ("int64", "reversed")):
            yield kind(9, 20, 300, ids=ids, id_type=id_type, negative_ids=True).case()
        yield kind(9, 20, 30, id_type="int32", bad_id=9).case()
        yield kind(9, 20, 30, bad_id=-1).case()
        yield kind(9, 20, 30, bad_id=1 << 32).case()
        yield kind(9, 20, 3, negative_ids=True, bad_id=-10).case()
        yield kind(9, 0, 3).case()
        yield kind(9, 20, 0).case()
    for mode, id_type in (("sum", "int32"), ("mean", "int64")):
        yield Bag(9, 21, 30, ids="spaced", id_type=id_type, bags=200, mode=mode, ragged=True).case()
        yield Bag(9, 21, 1000, id_type=id_type, bags=4, mode=mode, ragged=True).case()
    yield Gather(9, 100, 1400).case(threads=3)
    yield Gather(9, 100, 1400, "transposed", "padded").case(threads=2)
    yield Gather(9, 5, 4, "transposed").case()
    yield Lookup(9, 100, 1400, precision="int8").case(threads=2)
    yield Bag(9, 100, 2100, bags=20, ragged=True).case(threads=3)


def _conversion(precision: str, columns: int) -> Case:
    def script(job: Job, rng: np.random.Generator) -> None:
        weight = rng.standard_normal((6, columns), np.float32)
        weight[1], weight[2], weight[3, -1], weight[4, 0] = 0, weight[2] * 1e-6, np.nan, -np.inf
        weight[5, -1] = 65520 if columns % 2 else 65519
        table = reference.stored(weight, precision)
        values, scales = job.place(np.ones_like(table.values)), job.place(np.ones(6, np.float32))
        fits = job.place(np.full(1, -1, np.int32))
        job.main_call(
            "mg_embedding_convert",
            **{"from": job.place(weight)},
            rows=6,
            columns=columns,
            precision=f"MG_{precision.upper()}",
            to=values,
            scales=scales,
            fits=fits,
            context=job.context(),
        )
        job.expect(values, Expected(table.values))
        job.expect(scales, Expected(np.ones(6) if table.scales is None else table.scales))
        job.expect(fits, Expected(np.array([precision == "int8" or columns % 2 == 0])))

    return Case(f"convert 6x{columns} to {precision}", script, f"rows_convert_{precision}")


def _conversions(recipe: Recipe, isa: Isa) -> Iterator[Case]:
    for precision, columns in itertools.product(("f16", "int8"), (1, isa.vector.lanes, 67)):
        yield _conversion(precision, columns)


def _checks(recipe: Recipe, isa: Isa) -> Iterator[Case]:
    yield from _kernel_checks(isa)
    yield from _driver_checks()


_BENCHMARKS = [
    *(Lookup(10000, 64, 32, precision=precision).case() for precision in PRECISIONS),
    *(Bag(10000, 64, 1024, precision=precision, bags=32).case() for precision in PRECISIONS),
]
SUITES = [Suite(ROWS, _checks, _BENCHMARKS), Suite(ROWS, _conversions, [], on_gpu=False)]
