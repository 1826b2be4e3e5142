"""Float GEMM and dense layers on drawn cases."""

from benchmarks import draw
from benchmarks.features.gemm import compare_gemm, compare_linear, normal
from benchmarks.harness import Report
from mobilegemm.measure.verifying.case import laid_out


def gemm_sweep(report: Report) -> None:
    for case, views in draw.views("gemm", 200):
        a, b, c = (laid_out(normal(*shape), layout) for shape, layout in views)
        compare_gemm(report, "gemm sweep", case, a, b, c)


def linear_sweep(report: Report) -> None:
    for _, m, n, k in draw.products("linear", 100):
        compare_linear(report, "Linear sweep", m, n, k)


FEATURES = {"gemm-sweep": gemm_sweep, "linear-sweep": linear_sweep}
