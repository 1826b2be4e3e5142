"""TVM's kernels against the template's."""

import numpy as np

import mobilegemm as mg
from benchmarks.features.gemm import normal
from benchmarks.harness import Contender, Report
from benchmarks.shapes import DENSE
from mobilegemm.hardware.target import host_target
from mobilegemm.recipes.recipe import Options, Recipe
from mobilegemm.reference import gemm as reference
from mobilegemm.toolchain.build import build


def tvm(report: Report) -> None:
    library = mg.load(build(Recipe(host_target(), Options(toolchain="tvm"))).shared_library())

    def compare(m: int, n: int, k: int) -> None:
        x, weight, y = normal(m, k), normal(n, k), np.empty((m, n), np.float32)
        ours, template = library.Linear(weight), mg.Linear(weight)
        report.compare(
            "TVM, M >= 16" if m >= 16 else "TVM, M < 16",
            f"{m}x{n}x{k}",
            reference.linear(x, weight),
            Contender(lambda: ours(x, y)),
            {"template": Contender(lambda: template(x, y))},
        )

    for shape in DENSE:
        compare(*shape)


FEATURES = {"tvm": tvm}
