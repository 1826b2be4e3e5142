"""The OpenCL back end: its kernels, and the host layer that runs them."""

import json
import re

from mobilegemm.c_api.api import whole_api
from mobilegemm.codegen.operation import Operation
from mobilegemm.codegen.sources import Sources, c_string
from mobilegemm.hardware.opencl import SCHEDULES
from mobilegemm.recipes.recipe import Recipe

PROGRAMS = ("bag", "copy", "fused", "pack", "product", "recurrent")
"""Each is a `.cl` file with one kernel of the same name."""
_ENUMS = ("mg_activation", "mg_precision", "mg_requant_kind")
_HEADERS = ("device", "driver", "parameters", "product", "sources")
_PLATFORM = ("buffer", "device", "driver", "program")
_OPERATIONS = ("embedding", "fused", "linear", "product", "quantized", "recurrent", "weights")


def _literals(text: str) -> list[str]:
    """A file's lines, without what the driver's compiler doesn't need."""
    code = re.sub(r'/\*.*?\*/|^#include "[^\n]*', "", text, flags=re.S | re.M)
    return [json.dumps(line.strip() + "\n") for line in code.splitlines() if line.strip()]


def _pieces(sources: Sources, file: str) -> list[str]:
    """A file, after those that it includes."""
    included = re.findall(r'^#include "(.+)"', sources.files[file], re.M)
    return [*dict.fromkeys(piece for name in included for piece in _pieces(sources, name)), file]


def _symbol(file: str) -> str:
    return file.replace(".", "_")


def kernel_sources() -> Sources:
    """The `.cl` files, and the headers that they share with the C."""
    kernels = Sources()
    kernels.add_all("core", "activations.h", "cells.h")
    kernels.add("opencl/prelude.cl.j2", enums={name: whole_api().enums[name] for name in _ENUMS})
    kernels.add_all("opencl", "cl_parameters.h", "tile.cl", *(f"{name}.cl" for name in PROGRAMS))
    return kernels


def _add_sources(sources: Sources, recipe: Recipe) -> None:
    sources.add_all("opencl", *(f"cl_{name}.h" for name in _HEADERS))
    sources.add_all("opencl", *(f"cl_{name}.c" for name in _PLATFORM + _OPERATIONS))
    kernels = kernel_sources()
    programs = {name: _pieces(kernels, f"{name}.cl") for name in PROGRAMS}
    files = sorted({file for pieces in programs.values() for file in pieces})
    sources.add(
        "opencl/cl_sources.c.j2",
        texts={_symbol(file): _literals(kernels.files[file]) for file in files},
        programs={name: list(map(_symbol, pieces)) for name, pieces in programs.items()},
        schedules=SCHEDULES,
        tunings={
            c_string(key.core): entry.values
            for key, entry in sorted(recipe.options.tuning.entries.items())
            if (key.abi, key.tier) == (recipe.target.name, "opencl") and entry.values
        },
    )


OPERATION = Operation(
    "opencl.h", (), _add_sources, shim=(), order=80, wanted=lambda recipe: recipe.options.opencl
)
