"""Products called from C, beside NumPy's OpenBLAS and libxsmm (Debian's libxsmm-dev)."""

import ctypes
import functools
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from benchmarks import draw
from benchmarks.features.gemm import normal
from benchmarks.harness import Report, best_times
from mobilegemm.hardware.target import host_target
from mobilegemm.measure.verifying.case import laid_out
from mobilegemm.recipes.recipe import Recipe
from mobilegemm.reference import gemm as reference
from mobilegemm.toolchain.build import build


@functools.cache
def loops() -> ctypes.CDLL:
    built = build(Recipe(host_target()))
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "mobilegemm.h").write_text(built.sources.files["mobilegemm.h"])
        source = Path(__file__).parents[1] / "sgemm_loops.c"
        libraries = [built.static_library(), "-lxsmm", "-lxsmmnoblas", "-lm"]
        command = ["gcc", "-O2", "-shared", "-fPIC", "-I.", source, *libraries, "-Wl,-Bsymbolic"]
        subprocess.run([*command, "-o", "loops.so"], cwd=folder, check=True)
        return ctypes.CDLL(f"{folder}/loops.so")


def compare(report: Report, m: int, n: int, k: int, layouts: list[str]) -> None:
    openblas = ctypes.CDLL(np._core._multiarray_umath.__file__).scipy_cblas_sgemm64_
    shapes = ((m, k), (k, n), (m, n))
    a, b, c = (laid_out(normal(*s), layout) for s, layout in zip(shapes, layouts, strict=True))
    flipped = ["transposed" in layout for layout in layouts]
    leading = [x.base.shape[-1] for x in (a, b, c)]
    repeats = max(1, 10**7 // (m * n * k + 3000))
    pointers = [*(x.ctypes.data for x in (a, b, c)), ctypes.cast(openblas, ctypes.c_void_p).value]
    product = (ctypes.c_int64 * 13)(*flipped[:2], m, n, k, *leading, repeats, *pointers)

    runs = {}
    for name in ("sgemm", "plan", "openblas", "libxsmm"):
        c[...] = np.nan
        run = functools.partial(loops()[f"with_{name}"], product)
        if run() == 0:
            runs[name] = run
            if problem := reference.gemm(a, b).mismatch(c):
                raise SystemExit(f"{name} is wrong on {m}x{n}x{k} {layouts}: {problem}")
    times = {name: seconds / repeats for name, seconds in best_times(runs).items()}
    case = f"{m}x{n}x{k} {','.join(map(draw.initials, layouts))}"
    # Each of ours meets the peer that is called as it is: checked every time, or planned once.
    report.record("mg_sgemm, OpenBLAS", case, times["sgemm"], {"openblas": times["openblas"]})
    if "libxsmm" in times:
        for name, group in (("plan", "planned, libxsmm"), ("sgemm", "mg_sgemm, libxsmm")):
            report.record(group, case, times[name], {"libxsmm": times["libxsmm"]})


def gemm_from_c(report: Report) -> None:
    for rng, m, n, k in draw.products("C", 150):
        layouts = [
            rng.choice(draw.LAYOUTS),
            rng.choice(draw.LAYOUTS),
            rng.choice(["dense", "padded"]),
        ]
        compare(report, m, n, k, layouts)


FEATURES = {"gemm-from-c": gemm_from_c}
