"""Cases for float GEMM and dense layers."""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mobilegemm.codegen.ops.gemm import F32, F32_SMALL
from mobilegemm.hardware.isa import Isa
from mobilegemm.hardware.tiles import dot_tiles, float_tiles, small_tiles
from mobilegemm.layers.precisions import precision_constant
from mobilegemm.measure.jobs.job import Job, Placed
from mobilegemm.measure.verifying.case import (
    LAYOUTS,
    Case,
    Suite,
    changes,
    laid_out,
    matrix_strides,
    product_shape,
    title,
)
from mobilegemm.recipes.recipe import Recipe
from mobilegemm.reference import gemm as reference
from mobilegemm.reference.activations import activate
from mobilegemm.reference.expected import Expected
from mobilegemm.reference.qgemm import linear


@dataclass(frozen=True)
class Product(ABC):
    """Sizes, and layouts as `laid_out` spells them."""

    m: int
    n: int
    k: int
    a: str = "dense"
    b: str = "dense"
    c: str = "dense"
    a_batch: tuple[int, ...] = ()
    b_batch: tuple[int, ...] = ()
    scratch: bool = True

    @property
    def batch(self) -> tuple[int, ...]:
        return np.broadcast_shapes(self.a_batch, self.b_batch)

    @abstractmethod
    def __call__(self, job: Job, rng: np.random.Generator) -> None:
        """The case's script."""

    def case(self, kernel: str = "", name: str = "", **settings: Any) -> Case:
        changed = changes(self, type(self)(self.m, self.n, self.k)) | settings
        name = name or title(f"{type(self).__name__.lower()} {self.m}x{self.n}x{self.k}", changed)
        operations = 2 * self.m * self.n * self.k * math.prod(self.batch)
        return Case(name, self, kernel, operations, settings)


def _normal(rng: np.random.Generator, layout: str, *shape: int) -> Any:
    return laid_out(rng.standard_normal(shape, np.float32), layout)


@dataclass(frozen=True)
class Gemm(Product):
    alpha: float = 1.0
    beta: float = 0.0
    planned: bool = False

    def __call__(self, job: Job, rng: np.random.Generator) -> None:
        a = _normal(rng, self.a, *self.a_batch, self.m, self.k)
        b = _normal(rng, self.b, *self.b_batch, self.k, self.n)
        c = _normal(rng, self.c, *self.batch, self.m, self.n)
        # What must not be read is NaN.
        if not self.beta:
            c[...] = np.nan
        if not self.alpha:
            a[...] = b[...] = np.nan
        context = job.context()
        output = job.place(c)
        operands = {"a": job.place(a), "b": job.place(b), "c": output}
        form = {
            "shape": product_shape(c, self.k),
            "alpha": self.alpha,
            "beta": self.beta,
            "a_strides": matrix_strides(a),
            "b_strides": matrix_strides(b),
            "c_strides": matrix_strides(c),
        }
        if self.planned:
            form = {"plan": job.create("mg_gemm_plan", "plan", **form, context=context)}
        job.main_call(
            "mg_gemm_plan_run" if self.planned else "mg_gemm",
            **form,
            **operands,
            context=job.with_scratch(context, "mg_gemm_scratch_size") if self.scratch else context,
        )
        job.expect(output, reference.gemm(a, b, c, self.alpha, self.beta))


def _run_linear(
    job: Job,
    x: NDArray[Any],
    weight: NDArray[Any],
    bias: NDArray[Any] | None,
    y: NDArray[Any],
    form: "Linear | Saturated",
    scratch: bool = False,
) -> Placed:
    """Makes a dense layer and runs it. Returns where `y` lies."""
    context, strides = job.context(), matrix_strides(weight)
    weights = {
        "outputs": len(weight),
        "inputs": weight.shape[1],
        "weight": job.place(weight),
        "output_stride": strides["row"],
        "input_stride": strides["column"],
        "bias": None if bias is None else job.place(bias),
        "activation": f"MG_{form.activation.upper()}",
        "precision": precision_constant(form.precision),
    }
    output = job.place(y)
    layer = job.create("mg_linear", "layer", weights=weights, context=context)
    if scratch:
        context = job.with_scratch(context, "mg_linear_scratch_size", layer=layer)
    job.main_call(
        "mg_linear_run_strided",
        layer=layer,
        shape=product_shape(y, weight.shape[1]),
        x=job.place(x),
        x_strides=matrix_strides(x),
        y=output,
        y_strides=matrix_strides(y),
        context=context,
    )
    return output


@dataclass(frozen=True)
class Linear(Product):
    """`b` lays out the (N, K) weights."""

    bias: bool = True
    activation: str = "identity"
    precision: str = "f32"

    def __call__(self, job: Job, rng: np.random.Generator) -> None:
        x = _normal(rng, self.a, *self.a_batch, self.m, self.k)
        weight = _normal(rng, self.b, self.n, self.k)
        bias = _normal(rng, "dense", self.n) if self.bias else None
        y = laid_out(np.full((*self.batch, self.m, self.n), np.nan, np.float32), self.c)
        output = _run_linear(job, x, weight, bias, y, self, self.scratch)
        job.expect(output, linear(x, weight, bias, self.activation, self.precision))


@dataclass(frozen=True)
class Saturated:
    """A layer whose biases are so large that its activation must give exactly its limits."""

    activation: str
    precision: str = "f32"

    def __call__(self, job: Job, rng: np.random.Generator) -> None:
        large = np.array([200, 1e9, 1e30, np.finfo(np.float32).max, np.inf], np.float32)
        bias = np.array([*large, *-large, np.nan] * 3, "f4")
        x, y = np.ones((1, 8), np.float32), np.zeros((1, len(bias)), np.float32)
        output = _run_linear(job, x, np.zeros((len(bias), x.size), np.float32), bias, y, self)
        limits = activate(bias.astype(np.float64), self.activation).astype(np.float32)
        job.expect(output, Expected(limits[None]))

    def case(self) -> Case:
        return Case(f"limits of {self.activation} precision={self.precision}", self)


def _kernel_checks(isa: Isa) -> Iterator[Case]:
    """Each kernel at its own tile and one column to either side, around its unrolled depth."""
    for tile in float_tiles(isa.vector):
        rows, width, unroll = tile.rows, tile.width, max(tile.unroll, 2)
        for k in (1, unroll - 1, unroll, 3 * unroll + 2):
            yield Linear(rows, width, k, activation="relu" if k % 2 else "identity").case(tile.name)
        # Shallower products would go to the small kernels.
        for n, guard in itertools.product((width - 1, width, 4 * width), ("end", "start")):
            yield Gemm(rows, n, 200 + 2 * unroll + 1, c="padded").case(tile.name, guard=guard)
            yield Gemm(rows, n, 200 + unroll, "padded", "padded", alpha=0.7, beta=-1.5).case(
                tile.name, guard=guard
            )
        yield Linear(rows, width // 2 + 1, unroll + 1, c="padded").case(tile.name)
    lanes = isa.vector.lanes
    for dot in dot_tiles(isa.vector):
        for n, k in ((4, 16 * lanes), (7, 17 * lanes - 1), (131, 16 * lanes + 1)):
            yield Gemm(dot.rows, n, k, b="transposed").case(dot.name)
            yield Gemm(dot.rows, n, k, "padded", "transposed+padded", alpha=0.7, beta=2).case(
                dot.name, guard="start"
            )


def _planned_checks(recipe: Recipe, isa: Isa) -> Iterator[Case]:
    lanes = isa.vector.lanes
    for tile in small_tiles(isa.vector):
        # The last vector is whole, overlaps the one before, or is a part.
        whole, rows = tile.width or lanes - 1, tile.rows
        ragged = whole - lanes + 1 if tile.vectors > 1 else tile.width or 1
        yield Gemm(rows, whole, 2 * tile.chains + 1, planned=True).case(tile.name)
        yield Gemm(rows, ragged, 3, "spaced", c="padded", alpha=0.7, beta=2, planned=True).case(
            tile.name, guard="start"
        )
    for n, beta in itertools.product((8 * lanes + 1, 9 * lanes + 2), (0, -1)):
        yield Gemm(19, n, 2, "transposed", c="padded", beta=beta, planned=True).case("f32_small")
    yield Gemm(900, 19, 40, "transposed", planned=True).case("f32_small", threads=2)
    for a, b in itertools.product(("dense", "transposed"), repeat=2):
        yield Gemm(3, 2, 3, a, b, b, planned=True).case()
        yield Gemm(29, 67, 70, a, b, "transposed", alpha=2, beta=1, planned=True).case()
    for sizes in ((0, 5, 5), (5, 5, 0)):
        yield Gemm(*sizes, beta=2, planned=True).case()


def _small_checks(recipe: Recipe, isa: Isa) -> Iterator[Case]:
    lanes = isa.vector.lanes
    yield Gemm(13, 21, 5, "transposed", "transposed", beta=2).case("f32_small")
    yield Gemm(9, 53, 40, "transposed", beta=2, a_batch=(2,), b_batch=(2,)).case(
        "f32_small", blocking=_SMALL_BLOCKS
    )
    for blocking in ({}, _SMALL_BLOCKS):  # sums that go through a buffer
        yield Gemm(2, 23, 300, "spaced", c="spaced", alpha=0.7, beta=2).case(
            "f32_small", blocking=blocking
        )
    for m, n in itertools.product((1, 2, 4, 5), (1, 2, 3, lanes - 1, lanes, lanes + 1)):
        yield Gemm(m, n, 3, c="padded").case("f32_small")
        yield Gemm(m, n, 2, "spaced", "transposed", "reversed", alpha=0.7, beta=2).case(
            "f32_small", guard="start"
        )
    yield Gemm(1, 3, 700, "spaced", "padded", a_batch=(2,), b_batch=(2,)).case("f32_small")


_SMALL_BLOCKS = {"depth": 16, "block_kb": 1}


def _driver_checks() -> Iterator[Case]:
    yield Gemm(5, 400, 200, c="ld=600", beta=1).case()
    yield Gemm(5, 40, 70, b="ld=512").case()
    for guard in ("end", "start"):  # tiles that step back to stay inside B
        yield Gemm(5, 259, 200, alpha=0.7, beta=2).case(guard=guard)
    for m, n in itertools.product((1, 2, 131), (1, 3, 4)):
        yield Linear(m, n, 67, b="spaced", c="padded", activation="sigmoid").case()
    for outputs, inputs in ((1, 8), (2, 9), (3, 48), (4, 97)):  # dot products, on ARM
        yield Linear(9, outputs, inputs, activation="relu").case()
    # On the stack this is cut into passes that would leave one step of K for the last.
    yield Linear(48, 2, 1153, "transposed", scratch=False).case()
    for a, b, c in itertools.product(LAYOUTS, repeat=3):
        yield Gemm(19, 35, 21, a, b, c, alpha=0.7, beta=0.5).case()
        yield Gemm(3, 2, 3, a, b, c).case(guard="start")
        yield Linear(7, 33, 18, a, b, c, activation="relu").case()
    for a, b in itertools.product(("dense", "transposed"), repeat=2):
        yield Gemm(53, 70, 101, a, b, beta=-1).case(blocking=_SMALL_BLOCKS)
        yield Gemm(51, 67, 300, a, b, scratch=False).case()
        yield Gemm(70, 140, 90, a, b).case(threads=3)
        for sizes in ((3, 2, 2), (1, 1, 67), (1, 150, 70), (150, 1, 70), (33, 34, 1)):
            yield Gemm(*sizes, a, b).case()
    for sizes in ((0, 5, 5), (5, 0, 5), (5, 5, 0)):
        yield Gemm(*sizes, c="padded", beta=2).case()
        yield Linear(*sizes, activation="tanh").case()
    yield Gemm(5, 9, 4, c="padded", alpha=0).case()
    yield Gemm(5, 9, 4, c="transposed", alpha=0, beta=3).case()
    for a_batch, b_batch in (((1,), (6,)), ((6,), (1,)), ((2, 3), (2, 3)), ((2, 1), (1, 3))):
        for layout, rows in itertools.product(("dense", "padded"), (1, 3)):
            yield Gemm(rows, 18, 9, layout, "transposed", layout, a_batch, b_batch).case()
    yield Gemm(32, 32, 32, a_batch=(3, 7), b_batch=(3, 7)).case(threads=2)
    for activation in ("relu", "sigmoid", "tanh", "hard_sigmoid"):
        yield Saturated(activation).case()
        yield Linear(9, 75, 40, activation=activation).case(blocking=_SMALL_BLOCKS)
        yield Linear(3, 5, 7, "padded", c="ld=6", a_batch=(2, 2), activation=activation).case()
    yield Linear(300, 20, 100, "transposed", bias=False, scratch=False).case(threads=2)


def _checks(recipe: Recipe, isa: Isa) -> Iterator[Case]:
    yield from _kernel_checks(isa)
    yield from _driver_checks()


_SHAPES = ((1, 768, 256), (4, 400, 200), (16, 400, 200), (32, 32, 32), (128, 768, 256))
_BENCHMARKS = [
    *(Linear(*shape).case() for shape in _SHAPES),
    Gemm(4, 400, 200, c="ld=600", beta=1).case(),
    Gemm(256, 256, 256).case(),
]
SUITES = [
    Suite(F32, _checks, _BENCHMARKS),
    Suite(F32_SMALL, _small_checks, []),
    Suite(F32_SMALL, _planned_checks, [], on_gpu=False),
]
