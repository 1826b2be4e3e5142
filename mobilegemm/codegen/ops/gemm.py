"""Float GEMM and dense layers."""

from dataclasses import replace

from mobilegemm.codegen.arm.assembly import float_loops, half_loops, pair_loops
from mobilegemm.codegen.byte_kernels import I8, add_byte_sources
from mobilegemm.codegen.operation import Family, Operation
from mobilegemm.codegen.precisions import (
    dense_precisions,
    needs_half_arithmetic,
    needs_halves,
    needs_thin_layers,
    thin_depths,
)
from mobilegemm.codegen.sources import Sources
from mobilegemm.hardware.isa import Isa
from mobilegemm.hardware.tiles import (
    HALF_RUN,
    Tile,
    dot_tiles,
    float_tiles,
    half_compute_tiles,
    half_tiles,
    small_tiles,
)
from mobilegemm.recipes.recipe import Recipe


def tvm_tiles(isa: Isa) -> dict[Tile, str]:
    """The tiles whose inner loops TVM can make, with the symbol of each loop."""
    return {tile: f"mg_tvm_{tile.name}_{isa.identifier}" for tile in float_tiles(isa.vector)}


def _kernels(recipe: Recipe, isa: Isa) -> dict[str, object]:
    from_tvm = tvm_tiles(isa) if recipe.options.toolchain == "tvm" else {}
    tiles = float_tiles(isa.vector)
    return {
        "tiles": tiles,
        "dots": dot_tiles(isa.vector),
        "from_tvm": from_tvm,
        "assembly": float_loops(recipe, isa, tiles),
    }


def _half_kernels(recipe: Recipe, isa: Isa) -> dict[str, object]:
    tiles = half_tiles(isa.vector)
    assembly = half_loops(recipe, isa, tiles)
    # Converting in software takes more registers than a tile leaves.
    staged = () if isa.vector.load_half else tiles
    floats = {tile: replace(tile, halves=False) for tile in staged}
    return {"tiles": tiles, "assembly": assembly, "as_floats": floats}


def _half_compute_kernels(recipe: Recipe, isa: Isa) -> dict[str, object]:
    tiles = half_compute_tiles(isa)
    with_floats = F16.symbol(F16.providers(recipe)[isa.name])
    assembly = pair_loops(recipe, tiles)
    return {"tiles": tiles, "assembly": assembly, "run": HALF_RUN, "with_floats": with_floats}


def _add_sources(sources: Sources, recipe: Recipe) -> None:
    sources.add_all("gemm", "f32.h", "f32_copy.h", "f32.c", "linear.h", "linear.c")
    sources.add_all("gemm", "f32_small.h", "f32_small_tiles.h", "f32_small_areas.h", "gemm.c")
    sources.add_all("core", "half.h", "layer.h")
    sources.add("qgemm/i8.h")
    precisions = [precision.replace("-", "_") for precision in dense_precisions(recipe)]
    sources.add(
        "gemm/linear_classes.c.j2",
        precisions=precisions,
        thin=needs_thin_layers(recipe) and thin_depths(recipe),
    )
    sources.add_all("gemm", *(f"linear_{precision}.c" for precision in precisions))
    if F16.wanted(recipe):
        sources.add("gemm/f16.h")
        sources.add("core/to_halves.h")
    if I8.wanted(recipe):
        add_byte_sources(sources, recipe)
    if recipe.options.cblas:
        sources.add("gemm/cblas.c")


F32 = Family("f32", "f32.h", "gemm/f32_kernels.c.j2", _kernels, lambda isa: isa.vector)
F32_SMALL = Family(
    "f32_small",
    "f32_small.h",
    "gemm/f32_small.c.j2",
    lambda _, isa: {"tiles": small_tiles(isa.vector)},
    lambda isa: isa.vector,
)
F16 = Family(
    "f16",
    "f16.h",
    "gemm/f16_kernels.c.j2",
    _half_kernels,
    F32.depends_on,
    needs_halves,
)
F16_COMPUTE = Family(
    "f16_compute",
    "f16.h",
    "gemm/f16_compute_kernels.c.j2",
    _half_compute_kernels,
    lambda isa: isa.half,
    needs_half_arithmetic,
    flags=("-fno-unroll-loops",),
)
OPERATION = Operation(
    "gemm.h",
    (F32, F32_SMALL, F16, F16_COMPUTE, I8),
    _add_sources,
    shim=("gemm/gemm_shim.c",),
    order=10,
)
