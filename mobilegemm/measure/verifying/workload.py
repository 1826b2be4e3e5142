"""A workload's layers as cases."""

from dataclasses import replace

import numpy as np

from mobilegemm.layers.recurrent import Form, Weights
from mobilegemm.measure.cases.embedding import Bag, Lookup
from mobilegemm.measure.cases.gemm import Gemm, Linear
from mobilegemm.measure.cases.qgemm import QGemm, QLinear, Quantized
from mobilegemm.measure.cases.recurrent import Recurrent
from mobilegemm.measure.verifying.case import Case
from mobilegemm.recipes.recipe import Options, Recipe
from mobilegemm.recipes.workload import (
    DenseLayer,
    EmbeddingLayer,
    GemmLayer,
    Layer,
    QGemmLayer,
    RecurrentLayer,
)


def _layout(transposed: bool, leading: int | None) -> str:
    words = ["transposed"] * transposed + [f"ld={leading}"] * bool(leading)
    return "+".join(words) or "dense"


def _gemm(layer: GemmLayer) -> Gemm:
    a, b = _layout(layer.transpose_a, layer.lda), _layout(layer.transpose_b, layer.ldb)
    batch = (layer.batch,) if layer.batch > 1 else ()
    sizes, c = (layer.m, layer.n, layer.k), _layout(False, layer.ldc)
    return Gemm(*sizes, a, b, c, batch, batch, alpha=layer.alpha, beta=layer.beta)


def _dense(layer: DenseLayer, precision: str) -> Linear:
    sizes = (layer.rows, layer.outputs, layer.inputs)
    return Linear(*sizes, bias=layer.bias, activation=layer.activation, precision=precision)


def _qgemm(layer: QGemmLayer) -> Quantized:
    keys = ("a_type", "b_type", "a_zero", "b_zero", "requant", "c_type", "c_zero")
    script = QLinear if layer.constant_b else QGemm
    return script(layer.m, layer.n, layer.k, **{key: getattr(layer, key) for key in keys})


def _mild_weights(form: Form) -> Weights[Form]:
    """Random ones, scaled so that the reference's tolerance holds whatever the layer's shape."""
    drawn = Weights.random(form, np.random.default_rng(0))
    scale = np.float32(0.5 * min(1, form.hidden / form.inputs) ** 0.5)
    cells = [
        replace(cell, input_weight=cell.input_weight * scale)
        for cell in drawn.cells
        if cell.input_weight is not None
    ]
    return replace(drawn, cells=tuple(cells))


def _recurrent(layer: RecurrentLayer, precision: str) -> Recurrent:
    form = layer.form
    step = layer.frames == 1 and layer.direction == "forward"
    sizes, weights = (layer.frames, layer.batch), _mild_weights(form)
    return Recurrent(
        form, *sizes, precision, step=step, batch_first=layer.batch_first, weights=weights
    )


def _embedding(layer: EmbeddingLayer, precision: str) -> Lookup:
    sizes = (layer.rows, layer.width, layer.bags * layer.ids)
    if layer.mode == "lookup":
        return Lookup(*sizes, id_type=layer.id_type, precision=precision)
    return Bag(*sizes, id_type=layer.id_type, precision=precision, bags=layer.bags, mode=layer.mode)


def layer_case(layer: Layer, options: Options) -> Case:
    """The layer at its own sizes, through the general C API, on random data."""
    match layer:
        case GemmLayer():
            return _gemm(layer).case(name=layer.name)
        case QGemmLayer():
            return _qgemm(layer).case(name=layer.name)
        case EmbeddingLayer():
            return _embedding(layer, options.precision_of(layer)).case(name=layer.name)
    precision = options.precision_of(layer)
    script = (
        _dense(layer, precision) if isinstance(layer, DenseLayer) else _recurrent(layer, precision)
    )
    case = script.case(name=layer.name)
    return replace(case, arithmetic="int8") if precision == "int8" else case


def workload_cases(options: Options) -> list[Case]:
    """None without a workload."""
    layers = options.workload.layers if options.workload else ()
    return [layer_case(layer, options) for layer in layers]


def on_every_schedule(recipe: Recipe, cases: list[Case]) -> dict[str, list[Case]]:
    """By tier: every case, and again as on each core that is tuned or has loops of its own."""
    options, target = recipe.options, recipe.target
    owners = {core.pipeline: name for name, core in reversed(target.cores.items())}
    in_order = [owners[pipeline] for pipeline in target.pipelines if pipeline != "generic"]
    checks = {}
    for tier in (isa.name for isa in target.isas):
        tuned = [entry.core for entry in options.tuning.for_cpus(target) if entry.tier == tier]
        checks[tier] = cases + [
            replace(case, name=f"{case.name} as on {core}", settings={"core": core})
            for core in dict.fromkeys(tuned + in_order)
            for case in cases
        ]
    return checks
