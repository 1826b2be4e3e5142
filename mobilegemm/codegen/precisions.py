"""Which forms of weights a library needs kernels for. Without a workload, it needs them all."""

from mobilegemm.layers.precisions import LAYER_PRECISIONS, Precision, stored_as
from mobilegemm.recipes.recipe import Recipe
from mobilegemm.recipes.workload import DenseLayer, QGemmLayer, RecurrentLayer


def thin_depths(recipe: Recipe) -> tuple[int, ...]:
    """By its outputs, the inputs from which a float layer is quicker as dot products."""
    return (48, 8, 8, 48, 96) if recipe.target.arch in ("arm", "aarch64") else (48,) * 5


def dense_precisions(recipe: Recipe) -> list[Precision]:
    """Half arithmetic builds on "f16", and is just that on a target that has none."""
    options, used = recipe.options, set(LAYER_PRECISIONS)
    if options.only_layers is not None:
        layers = (x for x in options.only_layers if isinstance(x, DenseLayer | RecurrentLayer))
        used = set(map(options.precision_of, layers))
    computed = used if any(isa.half for isa in recipe.target.isas) else set()
    return [x for x in LAYER_PRECISIONS if x in computed or x in map(stored_as, used)]


def needs_half_arithmetic(recipe: Recipe) -> bool:
    return "f16-compute" in dense_precisions(recipe)


def needs_halves(recipe: Recipe) -> bool:
    return "f16" in dense_precisions(recipe)


def needs_bytes(recipe: Recipe) -> bool:
    layers = recipe.options.workload.layers if recipe.options.workload else ()
    return "int8" in dense_precisions(recipe) or any(isinstance(x, QGemmLayer) for x in layers)


def needs_thin_layers(recipe: Recipe) -> bool:
    options, depths = recipe.options, thin_depths(recipe)
    return options.only_layers is None or any(
        isinstance(layer, DenseLayer)
        and options.precision_of(layer) == "f32"
        and layer.outputs < len(depths)
        and layer.inputs >= depths[layer.outputs]
        for layer in options.only_layers
    )
