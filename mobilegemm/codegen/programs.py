"""The sources of what goes around a library: the runner and the Python shim."""

import itertools

from mobilegemm.c_api.api import Api, Function, Variable, whole_api
from mobilegemm.codegen.header import apply_name, exported_api
from mobilegemm.codegen.library import OPERATIONS, base_sources, operations, recipe_api
from mobilegemm.codegen.sources import Sources
from mobilegemm.hardware.peaks import peaks
from mobilegemm.hardware.target import Target
from mobilegemm.recipes.recipe import Options, Recipe


def _arguments_from_scalars(api: Api, function: Function) -> list[str]:
    """C for each argument. A structure takes a scalar that says if it is there, then its own."""
    places = itertools.count()

    def scalar(variable: Variable) -> str:
        given = f"s[{next(places)}]"
        if variable.is_pointer:
            return f"({variable.type}){given}.pointer"
        return f"({variable.type}){given}.{'real' if variable.type == 'float' else 'integer'}"

    def argument(parameter: Variable) -> str:
        struct = api.input_struct(parameter)
        if struct is None:
            return scalar(parameter)
        present = next(places)
        fields = (
            f".{'.'.join(leaf.path)} = {scalar(leaf.variable)}" for leaf in api.leaves(struct)
        )
        return f"s[{present}].integer ? &({struct}){{{', '.join(fields)}}} : NULL"

    return [argument(parameter) for parameter in function.parameters]


def runner_sources(recipe: Recipe) -> Sources:
    api = recipe_api(recipe)
    calls = {
        name: _arguments_from_scalars(api, function)
        for name, function in api.functions.items()
        if function.result == "mg_status" and name != "mg_pool_wrap"  # a job holds no callbacks
    }
    sources = base_sources(recipe, operations(recipe))
    sources.add_all("runner", "runner.h", "runner.c", "system.c", "timing.c")
    sources.add("runner/entries.c.j2", calls=calls, peaks=peaks(recipe.target))
    for peak in peaks(recipe.target):
        sources.add("runner/peak.c.j2", f"{peak.name}.c", peak.isa.flags, peak=peak)
    apply_name(sources, operations(recipe), recipe.options)
    return sources


def shim_sources(host: Target) -> Sources:
    sources = base_sources(Recipe(host), OPERATIONS)
    declared = exported_api(OPERATIONS, Options()).functions
    sources.add("shim/shim_library.h.j2", functions=whole_api().functions, declared=declared)
    sources.add_all("shim", "python_abi.h", "shim.h", "array.c", "call.c", "matmul.c")
    sources.add_all("core", "float_mode.h", "parallel.h", "parallel.c")
    sources.add_all("elementwise", "elementwise.h", "elementwise_shim.c")
    for operation in OPERATIONS:
        for template in operation.shim:
            sources.add(template)
    return sources
