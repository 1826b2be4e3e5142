"""The GRU. Its products are those of dense layers, so its own kernels are mostly the gates."""

from collections.abc import Iterator

from mobilegemm.codegen.operation import Family, Operation
from mobilegemm.codegen.sources import Sources
from mobilegemm.spec.isa import Isa
from mobilegemm.spec.recipe import Options, Recipe
from mobilegemm.spec.workload import GruLayer

SMALL_DEPTH, SMALL_AREA = 128, 2400
"""The limits of a small cell, whose weights stay in the first-level cache."""

_KINDS = (
    "RESET_AFTER",
    "RESET_BEFORE",
    "OTHER_GATES",
    "OTHER_CANDIDATES",
    "FLOAT_CELLS",
    "BYTE_CELLS",
    "SMALL_CELLS",
)


def _kinds_of(layer: GruLayer, options: Options) -> Iterator[str]:
    other_gates, other_candidates = layer.gate_activation != "sigmoid", layer.activation != "tanh"
    precision, depth = options.precision_of(layer), layer.inputs + layer.hidden
    yield "RESET_AFTER" if layer.reset_after else "RESET_BEFORE"
    yield "BYTE_CELLS" if precision == "int8" else "FLOAT_CELLS"
    if other_gates:
        yield "OTHER_GATES"
    if other_candidates:
        yield "OTHER_CANDIDATES"
    usual = precision == "f32" and not other_gates and not other_candidates
    if usual and depth <= SMALL_DEPTH and layer.hidden * depth <= SMALL_AREA:
        yield "SMALL_CELLS"


def _cell_kinds(options: Options) -> dict[str, bool]:
    """Without a workload, a library has them all."""
    if options.only_layers is None:
        return dict.fromkeys(_KINDS, True)
    layers = (layer for layer in options.only_layers if isinstance(layer, GruLayer))
    used = {kind for layer in layers for kind in _kinds_of(layer, options)}
    return {kind: kind in used for kind in _KINDS}


def _add_sources(sources: Sources, recipe: Recipe) -> None:
    sources.add_all("gru", "cell.h", "frame.h", "gru_checks.h", "gru_gates.h")
    sources.add_all("gru", "frame.c", "gru.c", "sequence.c")
    limits = {"small_depth": SMALL_DEPTH, "small_area": SMALL_AREA}
    sources.add("gru/cell_kinds.h.j2", kinds=_cell_kinds(recipe.options), **limits)


def _kernels(recipe: Recipe, isa: Isa) -> dict[str, object]:
    """Two tanh and their constants would spill where 16 registers must hold every operand."""
    return {"paired": isa.vector.registers > 16 or not isa.vector.madd_lane}


GRU = Family("gru", "cell.h", "gru/gru_kernels.c.j2", _kernels, lambda isa: isa.vector)
OPERATION = Operation("gru.h", (GRU,), _add_sources, shim=("gru/gru_shim.c",), order=30)
