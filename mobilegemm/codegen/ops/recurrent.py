"""The GRU and the LSTM. Their products are those of dense layers, so their kernels are gates."""

from collections.abc import Iterator
from functools import partial

from mobilegemm.codegen.operation import Family, Operation
from mobilegemm.codegen.sources import Sources
from mobilegemm.hardware.isa import Isa
from mobilegemm.recipes.recipe import Options, Recipe
from mobilegemm.recipes.workload import GruLayer, LstmLayer, RecurrentLayer

_KINDS = (
    *("FLOAT_CELLS", "BYTE_CELLS", "RESET_AFTER", "RESET_BEFORE"),
    *("OTHER_GATES", "OTHER_CANDIDATES", "LSTMS", "OTHER_LSTMS"),
)


def _kinds_of(layer: RecurrentLayer, options: Options) -> Iterator[str]:
    other_gates, other_candidates = layer.gate_activation != "sigmoid", layer.activation != "tanh"
    yield "BYTE_CELLS" if options.precision_of(layer) == "int8" else "FLOAT_CELLS"
    if isinstance(layer, LstmLayer):
        yield "LSTMS"
        yield from ["OTHER_LSTMS"] * (
            other_gates or other_candidates or layer.peepholes or layer.input_forget
        )
    else:
        yield "RESET_AFTER" if layer.reset_after else "RESET_BEFORE"
        yield from ["OTHER_GATES"] * other_gates + ["OTHER_CANDIDATES"] * other_candidates


def _cell_kinds(options: Options) -> dict[str, bool]:
    """Without a workload, a library has them all."""
    if options.only_layers is None:
        return dict.fromkeys(_KINDS, True)
    layers = (layer for layer in options.only_layers if isinstance(layer, RecurrentLayer))
    used = {kind for layer in layers for kind in _kinds_of(layer, options)}
    return {kind: kind in used for kind in _KINDS}


def _maybe_small(kind: type[RecurrentLayer], options: Options) -> list[list[object]] | None:
    """What `MG_IS_SMALL` must know of each layer of a kind, or None without a workload."""
    if options.only_layers is None:
        return None
    return [
        [
            f"MG_{word.upper().replace('-', '_')}"
            for word in (options.precision_of(x), x.gate_activation, x.activation)
        ]
        + [x.form.gates, x.inputs + x.hidden, x.hidden]
        for x in options.only_layers
        if isinstance(x, kind)
    ]


def _is_listed(kind: type[RecurrentLayer], recipe: Recipe) -> bool:
    layers = recipe.options.only_layers
    return layers is None or any(isinstance(layer, kind) for layer in layers)


def _add_sources(sources: Sources, recipe: Recipe) -> None:
    options = recipe.options
    sources.add("core/cells.h")
    sources.add_all("recurrent", "cell.h", "curves.h", "form.h", "frame.h", "stack.h")
    sources.add_all("recurrent", "form.c", "frame.c", "sequence.c", "stack.c")
    for name in (family.name for family in (GRU, LSTM) if family.wanted(recipe)):
        sources.add_all("recurrent", f"{name}_gates.h", f"{name}.c")
    small = {"GRUS": _maybe_small(GruLayer, options), "LSTMS": _maybe_small(LstmLayer, options)}
    sources.add("recurrent/cell_kinds.h.j2", kinds=_cell_kinds(options), maybe_small=small)


def _kernels(recipe: Recipe, isa: Isa) -> dict[str, object]:
    """Two tanh and their constants would spill where 16 registers must hold every operand."""
    return {"paired": isa.vector.registers > 16 or not isa.vector.madd_lane}


def _family(name: str, kind: type[RecurrentLayer]) -> Family:
    template = f"recurrent/{name}_kernels.c.j2"
    return Family(
        name, "cell.h", template, _kernels, lambda isa: isa.vector, partial(_is_listed, kind)
    )


GRU, LSTM = _family("gru", GruLayer), _family("lstm", LstmLayer)
OPERATION = Operation(
    "recurrent.h", (GRU, LSTM), _add_sources, shim=("recurrent/recurrent_shim.c",), order=30
)
