"""The byte kernels, which quantized products and float layers of int8 precision share."""

from mobilegemm.codegen.arm.assembly import byte_loops
from mobilegemm.codegen.operation import Family
from mobilegemm.codegen.precisions import needs_bytes
from mobilegemm.codegen.sources import Sources
from mobilegemm.hardware.byte_tiles import byte_tiles
from mobilegemm.hardware.isa import Isa
from mobilegemm.recipes.recipe import Recipe


def _kernels(recipe: Recipe, isa: Isa) -> dict[str, object]:
    tiles = byte_tiles(isa)
    return {"tiles": tiles, "assembly": byte_loops(recipe, isa, tiles)}


I8 = Family(
    "i8",
    "i8.h",
    "qgemm/i8_kernels.c.j2",
    _kernels,
    lambda isa: (isa.int8, isa.int8_matrix),
    needs_bytes,
)


def add_byte_sources(sources: Sources, recipe: Recipe) -> None:
    sources.add_all("qgemm", "i8.h", "int8_pack.h", "i8_floats.h", "i8.c")
    for isa in I8.providers(recipe).values():
        file = f"int8_{isa.identifier}.h"
        sources.add("qgemm/int8.h.j2", file, isa=isa, q=isa.int8, lanes=isa.vector.lanes)
