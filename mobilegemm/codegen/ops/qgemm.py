"""Quantized GEMM and quantized dense layers."""

from mobilegemm.codegen.byte_kernels import I8, add_byte_sources
from mobilegemm.codegen.operation import Family, Operation
from mobilegemm.codegen.sources import Sources
from mobilegemm.recipes.recipe import Recipe


def _add_sources(sources: Sources, recipe: Recipe) -> None:
    add_byte_sources(sources, recipe)
    sources.add("core/layer.h")
    sources.add_all("qgemm", "q8.h", "q8_pack.h", "q8_store.h", "q8_dots.h", "q8_stream.h")
    sources.add_all("qgemm", "q8.c", "qgemm.c", "qlinear.c")


Q8 = Family("q8", "q8.h", "qgemm/q8_kernels.c.j2", lambda *_: {}, I8.depends_on)
OPERATION = Operation("qgemm.h", (I8, Q8), _add_sources, shim=("qgemm/qgemm_shim.c",), order=20)
