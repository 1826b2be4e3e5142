"""What a workload needs of the library. Without a workload, everything is needed."""

from mobilegemm.c_api.api import section_api, whole_api
from mobilegemm.codegen.operation import Operation
from mobilegemm.recipes.recipe import Options, Recipe
from mobilegemm.recipes.workload import (
    DenseLayer,
    EmbeddingLayer,
    GemmLayer,
    GruLayer,
    Layer,
    LstmLayer,
    QGemmLayer,
)

_GEMM = ("mg_gemm", "mg_sgemm")


def _prefixes(layer: Layer) -> tuple[str, ...]:
    match layer:
        case GemmLayer():
            return _GEMM
        case DenseLayer():
            return ("mg_linear_", "mg_gemm_scratch_size")
        case GruLayer() | LstmLayer():
            return (f"mg_{layer.type}_",)
        case QGemmLayer():
            return ("mg_qlinear_", "mg_qgemm_scratch_size") if layer.constant_b else ("mg_qgemm",)
        case EmbeddingLayer():
            return ("mg_embedding_",)


def general_functions(options: Options) -> frozenset[str]:
    """Those that the workload's layers are run with."""
    if options.only_layers is None:
        return frozenset(whole_api().functions)
    prefixes = [prefix for layer in options.only_layers for prefix in _prefixes(layer)]
    prefixes += _GEMM * options.cblas
    return frozenset(name for name in whole_api().functions if name.startswith(tuple(prefixes)))


def is_needed(operation: Operation, recipe: Recipe) -> bool:
    if operation.optional or recipe.options.only_layers is None:
        return operation.wanted(recipe)
    called = general_functions(recipe.options)
    if called & {"mg_gru_create", "mg_lstm_create"}:
        called |= {"mg_linear_create"}
    return bool(called & section_api(operation.api).functions.keys())
