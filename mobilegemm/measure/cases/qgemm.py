"""Cases for quantized products, and for dense layers with narrow weights."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mobilegemm.codegen.byte_kernels import I8
from mobilegemm.codegen.ops.gemm import F16, F16_COMPUTE
from mobilegemm.codegen.ops.qgemm import Q8
from mobilegemm.hardware.byte_tiles import byte_tiles
from mobilegemm.hardware.isa import Isa
from mobilegemm.hardware.tiles import Tile, half_compute_tiles, half_tiles
from mobilegemm.layers.requant import Requant, ScaleRequant, ShiftRequant, type_constant
from mobilegemm.measure.cases.gemm import Linear, Product
from mobilegemm.measure.jobs.job import Job
from mobilegemm.measure.verifying.case import (
    LAYOUTS,
    Case,
    Suite,
    laid_out,
    matrix_strides,
    product_shape,
)
from mobilegemm.recipes.recipe import Recipe
from mobilegemm.reference import qgemm as reference
from mobilegemm.reference.expected import Expected

_FILLER = 85
_INT32 = np.iinfo(np.int32)


class _Problem(NamedTuple):
    a: NDArray[Any]
    b: NDArray[Any]
    c: NDArray[Any]
    quantization: dict[str, Any]
    expected: Expected


@dataclass(frozen=True)
class Quantized(Product):
    a_type: str = "uint8"
    b_type: str = "int8"
    a_zero: int = 0
    b_zero: int = 0
    per_column: bool = False
    """Gives each column its own zero point, near `b_zero`, and its own scale."""
    bias: bool = False
    requant: str | Requant = "none"
    """`shift` and `scale` choose numbers that spread the results over `c_type`, and a bit past."""
    c_type: str = "int32"
    c_zero: int = 0
    values: str = "random"
    """`extreme` has only each type's least and greatest, and whole rows and columns of each."""

    def case(self, kernel: str = "", name: str = "", **settings: Any) -> Case:
        return replace(super().case(kernel, name, **settings), arithmetic="int8")

    def _operand(self, rng: np.random.Generator, dtype: str, *shape: int) -> NDArray[Any]:
        limits = np.iinfo(dtype)
        values: NDArray[Any] = rng.integers(limits.min, limits.max + 1, shape).astype(dtype)
        if self.values == "extreme":
            values[...] = np.where(values & 1, limits.min, limits.max)
            values[..., :1, :], values[..., 1:2, :] = limits.min, limits.max
        return values

    def _requant(self, rng: np.random.Generator, sums: NDArray[Any]) -> Requant | None:
        if isinstance(self.requant, Requant):
            return self.requant
        scale = min(
            np.iinfo(self.c_type).max / max(np.abs(sums).mean() if sums.size else 1, 1), 100
        )
        if self.requant == "shift":
            return ShiftRequant(-77, int(scale * 2**23), 24, self.c_type)
        scales = scale * rng.uniform(0.25, 0.5, self.n if self.per_column else ())
        return ScaleRequant(scales, self.c_zero, self.c_type) if self.requant == "scale" else None

    def problem(self, job: Job, rng: np.random.Generator) -> _Problem:
        """`b` comes as (..., N, K), and neither operand is laid out yet."""
        a = self._operand(rng, self.a_type, *self.a_batch, self.m, self.k)
        b = self._operand(rng, self.b_type, *self.b_batch, self.n, self.k)
        zeros = self.b_zero + rng.integers(-9, 10, self.n, np.int32) if self.per_column else None
        bias = rng.integers(-9999, 9999, self.n, np.int32) if self.bias else None
        b_zero = self.b_zero if zeros is None else zeros
        sums = reference.sums(a, b.swapaxes(-1, -2), self.a_zero, b_zero, bias)
        requant = self._requant(rng, sums)
        expected = reference.requantized(sums, requant)
        quantization = job.place_arrays({"b_zeros": zeros, "bias": bias}) | {
            "a_type": type_constant(self.a_type),
            "b_type": type_constant(self.b_type),
            "a_zero": self.a_zero,
            "b_zero": self.b_zero,
            "requant": job.place_arrays(requant.fields() if requant else {}),
        }
        c = laid_out(~expected, self.c, _FILLER)
        return _Problem(laid_out(a, self.a, _FILLER), b, c, quantization, Expected(expected))

    def with_scratch(self, job: Job, context: dict[str, Any]) -> dict[str, Any]:
        if not self.scratch:
            return context
        return job.with_scratch(context, "mg_qgemm_scratch_size", k=self.k)


@dataclass(frozen=True)
class QGemm(Quantized):
    def __call__(self, job: Job, rng: np.random.Generator) -> None:
        a, b, c, quantization, expected = self.problem(job, rng)
        b, output = laid_out(b.swapaxes(-1, -2), self.b, _FILLER), job.place(c)
        job.main_call(
            "mg_qgemm",
            shape=product_shape(c, self.k),
            quantization=quantization,
            a=job.place(a),
            a_strides=matrix_strides(a),
            b=job.place(b),
            b_strides=matrix_strides(b),
            c=output,
            c_strides=matrix_strides(c),
            context=self.with_scratch(job, job.context()),
        )
        job.expect(output, expected)


@dataclass(frozen=True)
class QLinear(Quantized):
    """`b` lays out the (N, K) weights."""

    def __call__(self, job: Job, rng: np.random.Generator) -> None:
        a, weight, y, quantization, expected = self.problem(job, rng)
        weight, output, context = laid_out(weight, self.b, _FILLER), job.place(y), job.context()
        weights = {
            "outputs": self.n,
            "inputs": self.k,
            "weight": job.place(weight),
            "output_stride": weight.strides[0],
            "input_stride": weight.strides[1],
            "quantization": quantization,
        }
        job.main_call(
            "mg_qlinear_run_strided",
            layer=job.create("mg_qlinear", "layer", weights=weights, context=context),
            shape=product_shape(y, self.k),
            a_type=quantization["a_type"],
            a=job.place(a),
            a_strides=matrix_strides(a),
            y=output,
            y_strides=matrix_strides(y),
            context=self.with_scratch(job, context),
        )
        job.expect(output, expected)


_PAIRS = list(itertools.product(("uint8", "int8"), repeat=2))
_SMALL_BLOCKS = {"depth": 16, "block_kb": 1, "rows": 3}
DEEPEST = dict(zip(_PAIRS, (33025, 65793, 65793, 131071), strict=True))
"""The largest K for each pair of types, with zero points of 0."""


def _narrow_layer_checks(precision: str) -> Iterator[Case]:
    def layer(*sizes: Any, **fields: Any) -> Linear:
        return replace(Linear(*sizes, **fields), precision=precision)

    for a, b, c in zip(LAYOUTS, LAYOUTS[::-1], LAYOUTS[1:] + LAYOUTS[:1], strict=True):
        yield layer(7, 33, 70, a, b, c, activation="relu").case(guard="start")
    for sizes in ((0, 5, 5), (5, 0, 5), (5, 5, 0), (1, 1, 1), (1, 150, 129)):
        yield layer(*sizes, activation="tanh").case()
    yield layer(51, 75, 40, activation="sigmoid", bias=False).case(blocking=_SMALL_BLOCKS)
    yield layer(3, 5, 7, "padded", c="ld=6", a_batch=(2, 2), activation="hard_sigmoid").case()
    yield layer(70, 100, 90, "transposed", scratch=False).case(threads=2)


def _most_columns(tile: Tile, tiles: Sequence[Tile]) -> int:
    """Several tiles and an edge, unless a wider kernel would take those columns first."""
    widest = max(other.width for other in tiles if other.rows == tile.rows)
    return 2 * widest + 1 if tile.width == widest else tile.width


def _half_checks(recipe: Recipe, isa: Isa) -> Iterator[Case]:
    tiles = half_tiles(isa.vector)
    for tile in tiles:
        for n, k in ((tile.width, 3 * tile.unroll + 2), (_most_columns(tile, tiles), 3)):
            yield Linear(tile.rows, n, k, c="padded", precision="f16").case(tile.name)
    yield from _narrow_layer_checks("f16")


def _half_compute_checks(recipe: Recipe, isa: Isa) -> Iterator[Case]:
    """The depths reach past a run of half sums, and end within a pair of terms."""
    for tile in half_compute_tiles(isa):
        for n, k in ((tile.width, 215), (2 * tile.width + 1, 3)):
            yield Linear(tile.rows, n, k, c="padded", precision="f16-compute").case(tile.name)
    yield Linear(8, 40, 130, bias=False, precision="f16-compute").case()
    yield Linear(5, 24, 1100, precision="f16-compute").case(blocking={"depth": 600})
    yield from _narrow_layer_checks("f16-compute")


def _byte_checks(recipe: Recipe, isa: Isa) -> Iterator[Case]:
    """Each kernel at its own tile and around it, with depths around its unrolled steps."""
    tiles = byte_tiles(isa)
    for tile in tiles:
        rows, width, most = tile.rows, tile.width, _most_columns(tile, tiles)
        yield QLinear(rows, width, 48, values="extreme", a_type="int8").case(tile.name)
        yield QLinear(rows, most, 29, c="padded", a_zero=3, b_zero=-5).case(tile.name)
        yield QLinear(rows, width - 1, 3, bias=True).case(tile.name, guard="start")
    yield from _narrow_layer_checks("int8")
    yield Linear(2, 3, 20000, precision="int8").case()


def _requant_checks() -> Iterator[Case]:
    for kind, c_type in itertools.product(("shift", "scale"), ("uint8", "int8", "int16", "int32")):
        form: dict[str, Any] = {"requant": kind, "c_type": c_type, "c_zero": 9, "a_zero": 130}
        yield QLinear(3, 139, 21, c="padded", bias=True, per_column=True, **form).case()
        yield QGemm(5, 70, 9, c="spaced+reversed", **form).case()
        yield QGemm(2, 67, 4, **form).case(guard="start")
    # With K = 1 and these shifts and scales, most results are ties or lie beside one.
    requants = [
        *(ShiftRequant(-3, sign, shift, "int16") for sign in (1, -1) for shift in (0, 1, 2)),
        *(ScaleRequant(scale, zero, "int16") for scale in (0.5, -0.25) for zero in (0, 1)),
        *(ScaleRequant(2**-7, 1, dtype) for dtype in ("uint8", "int8", "int32")),
        *(ScaleRequant(scale, 1 << 24, "uint8") for scale in (-2048.0, 3e38)),
        ScaleRequant(3e38, -5, "int8"),
        ScaleRequant(1e-40, -5, "int8"),
        ScaleRequant(131073.0, _INT32.max, "int32"),
    ]
    edges = (_INT32.min, _INT32.max)
    for offset, multiplier, shift in itertools.product(edges, edges, (0, 31, 32, 62)):
        requants.append(ShiftRequant(offset, multiplier, shift, "int32"))
    for requant in requants:
        yield QGemm(17, 70, 1, a_type="int8", requant=requant).case()


def _few_column_checks(lanes: int) -> Iterator[Case]:
    """Shallow rows, dot products and runs of C, on each side of the sizes that choose them."""
    columns = (1, 2, 3, 4, 5, lanes + 1, min(2 * lanes, 18), 2 * lanes + 1)
    depths = (1, 3, 8, 9, 4 * lanes - 1, 4 * lanes, 8 * lanes + 5)
    for index, (n, k) in enumerate(itertools.product(columns, depths)):
        a_type, b_type = _PAIRS[index % 4]
        form: dict[str, Any] = {"a_type": a_type, "b_type": b_type, "a_zero": 5, "b_zero": -3}
        scales = ScaleRequant(np.linspace(1, 2, n) / (300 * k**0.5), 7, ("int8", "int16")[n % 2])
        yield QLinear(48 + index % 11, n, k, bias=True, requant=scales, **form).case()
        a, b, c = (("dense", *LAYOUTS)[(index + shift) // 2 % 4] for shift in (0, 3, 5))
        yield QGemm(7, n, k, a, b, c, values="extreme", **form).case(guard="start")
    yield QGemm(9, 5, 150, a_zero=3).case()
    yield QGemm(2, 61, 70, b="transposed", a_zero=3, b_zero=4).case()
    yield QLinear(700, 2, 600, requant="shift", c_type="uint8").case(threads=3)


def _one_row_checks(lanes: int) -> Iterator[Case]:
    """B is read in place, in vectors that overlap at its end."""
    sizes = ((8 * lanes, 1), (8 * lanes + 1, 7), (1027, 12), (12 * lanes - 1, 40))
    for (a_type, b_type), (n, k) in zip(_PAIRS, sizes, strict=True):
        form: dict[str, Any] = {"a_type": a_type, "b_type": b_type, "a_zero": -300, "b_zero": 99}
        yield QGemm(1, n, k, values="extreme", **form).case(guard="start")
        yield QGemm(n, 1, k, "transposed", c="padded", **form).case()
        form |= {"per_column": True, "bias": True, "requant": "scale", "c_type": "int8"}
        yield QGemm(1, n, k, "spaced+reversed", "padded", "spaced", **form).case()
    for a_zero in (16383, -16383, 40000):  # with the last, B is packed after all
        yield QGemm(1, 8 * lanes, 9, values="extreme", a_zero=a_zero).case()
    yield QGemm(1, 513, 1100, a_zero=3, b_zero=4, bias=True).case(threads=3)


def _integer_checks(recipe: Recipe, isa: Isa) -> Iterator[Case]:
    for a_type, b_type in _PAIRS:
        types: dict[str, Any] = {"a_type": a_type, "b_type": b_type}
        for n in (2, 5):
            yield QGemm(n, n, DEEPEST[a_type, b_type], values="extreme", **types).case()
        for b in ("dense", "transposed"):
            yield QGemm(9, 70, 83, b=b, values="extreme", a_zero=-300, b_zero=999, **types).case()
            yield QGemm(4, 131, 66, b=b, a_zero=7, b_zero=99, per_column=True, **types).case()
    for a, b, c in itertools.product(LAYOUTS, repeat=3):
        yield QGemm(19, 35, 70, a, b, c, a_zero=3, b_zero=-2, bias=a == b).case()
        yield QGemm(3, 2, 3, a, b, c, b_zero=1).case(guard="start")
    for layout in LAYOUTS:
        yield QLinear(7, 33, 18, layout, layout, layout, a_zero=128, per_column=True).case()
    full: dict[str, Any] = {"a_zero": 120, "per_column": True, "bias": True}
    full |= {"requant": "scale", "c_type": "uint8", "c_zero": 128}
    for kind in (QGemm, QLinear):
        yield kind(53, 170, 41, **full).case(blocking=_SMALL_BLOCKS)
        yield kind(70, 140, 90, **full).case(threads=3)
        yield kind(9, 40, 768, scratch=False).case()
        for sizes in ((0, 5, 5), (5, 0, 5), (5, 5, 0), (1, 1, 67), (150, 1, 70)):
            yield kind(*sizes, c="padded", **full).case()
        yield kind(3, 18, 9, "padded", c="padded", a_batch=(2, 3), **full).case()
    yield QGemm(3, 6 * isa.vector.lanes, 131, a_zero=3, b_zero=4).case()
    yield QGemm(61, 3, 5, requant="scale", c_type="int8", per_column=True).case()
    yield QGemm(150, 1, 70, a_zero=3, b_zero=4).case()
    for a_batch, b_batch in (((1,), (6,)), ((6,), (1,)), ((2, 3), (2, 3)), ((2, 1), (1, 3))):
        for layout, rows in itertools.product(("dense", "padded"), (1, 3)):
            yield QGemm(rows, 18, 9, layout, "transposed", layout, a_batch, b_batch, **full).case()
    yield from _requant_checks()
    yield from _few_column_checks(isa.vector.lanes)
    yield from _one_row_checks(isa.vector.lanes)


_SHAPES = ((1, 768, 256), (16, 400, 200), (128, 768, 256))
_TO_BYTES: dict[str, Any] = {"a_zero": 3, "bias": True, "requant": "scale", "c_type": "int8"}


def _named(product: Product, kind: str) -> Case:
    case = product.case(name=f"{kind} {product.m}x{product.n}x{product.k}")
    return replace(case, arithmetic="int8") if kind.endswith("int8") else case


SUITES = [
    Suite(F16, _half_checks, [_named(Linear(1, 1536, 512, precision="f16"), "linear f16")]),
    Suite(
        F16_COMPUTE,
        _half_compute_checks,
        [_named(Linear(16, 768, 256, precision="f16-compute"), "linear f16-compute")],
    ),
    Suite(I8, _byte_checks, [_named(Linear(1, 1536, 512, precision="int8"), "linear int8")]),
    Suite(
        Q8,
        _integer_checks,
        [
            *(_named(QLinear(*shape, **_TO_BYTES), "qlinear") for shape in _SHAPES),
            _named(QGemm(256, 256, 256, b_type="uint8", a_zero=3, b_zero=130), "qgemm"),
        ],
    ),
]
