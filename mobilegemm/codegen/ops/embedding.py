"""Embedding lookups and bags."""

from mobilegemm.codegen.operation import Family, Operation
from mobilegemm.codegen.sources import Sources
from mobilegemm.hardware.isa import Isa
from mobilegemm.layers.precisions import PRECISIONS
from mobilegemm.recipes.recipe import Recipe
from mobilegemm.recipes.workload import EmbeddingLayer


def widest_sum(isa: Isa) -> int:
    """How many vectors of a bag's sum stay in registers."""
    return min(isa.vector.registers // 2, 8)


def _kernels(recipe: Recipe, isa: Isa) -> dict[str, object]:
    options, expands, sums = recipe.options, list(PRECISIONS), list(PRECISIONS)
    if options.only_layers is not None:
        tables = [layer for layer in options.only_layers if isinstance(layer, EmbeddingLayer)]
        expands = sorted({options.precision_of(x) for x in tables if x.mode == "lookup"})
        sums = sorted({options.precision_of(x) for x in tables if x.mode != "lookup"})
    return {
        "widest_sum": widest_sum(isa),
        "neon": isa.vector.header == "arm_neon.h",
        "expands": expands,
        "sums": sums,
    }


def _add_sources(sources: Sources, recipe: Recipe) -> None:
    sources.add_all("embedding", "rows.h", "rows_convert.h", "rows_loops.h", "ids.h", "gather.h")
    sources.add("core/to_halves.h")
    sources.add_all("embedding", "ids.c", "gather.c", "embedding.c")


ROWS = Family("rows", "rows.h", "embedding/rows_kernels.c.j2", _kernels, lambda isa: isa.vector)
OPERATION = Operation(
    "embedding.h", (ROWS,), _add_sources, shim=("embedding/embedding_shim.c",), order=40
)
