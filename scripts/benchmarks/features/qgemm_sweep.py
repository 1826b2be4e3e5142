"""Quantized products and narrow layers on drawn cases."""

import functools

import numpy as np
from onnx.helper import make_node

import mobilegemm as mg
from benchmarks import draw, peers
from benchmarks.features.gemm import normal
from benchmarks.features.qgemm import Array, compare_qlinear, uniform
from benchmarks.harness import Contender, Report, best_times
from mobilegemm.layers.precisions import quantize_rows
from mobilegemm.measure.verifying.case import laid_out
from mobilegemm.reference import qgemm as reference
from mobilegemm.reference.expected import Expected


def qlinear_sweep(report: Report) -> None:
    for rng, m, n, k in draw.products("qlinear", 80):
        dtype = rng.choice(["int8", "uint8"])
        compare_qlinear(report, f"QLinear sweep, {dtype}", dtype, m, n, k)


def onnx_product(a: Array, b: Array, c: Array) -> Contender:
    """MatMulInteger takes only dense operands, so copying the others is part of its time."""
    dense = [np.ascontiguousarray(x) for x in (a, b, c)]
    zeros = {"a_zero": np.array(131, np.uint8), "b_zero": np.array(124, np.uint8)}
    node = make_node("MatMulInteger", ["a", "b", *zeros], ["c"])
    peer = peers.onnx_runtime([node], {"a": dense[0], "b": dense[1]}, zeros, {"c": dense[2]})
    copies = [(to, x) for to, x in zip(dense, (a, b), strict=False) if to is not x]

    def run() -> Array:
        for to, x in copies:
            np.copyto(to, x)
        peer.run()
        if dense[2] is not c:
            np.copyto(c, dense[2])
        return c

    return Contender(run)


def qgemm_sweep(report: Report) -> None:
    for case, (*inputs, (c_shape, c_layout)) in draw.views("qgemm", 100):
        a, b = (laid_out(uniform("uint8", *shape), layout, 0) for shape, layout in inputs)
        c = laid_out(np.zeros(c_shape, np.int32), c_layout, 0)
        report.compare(
            "qgemm sweep",
            case,
            Expected(reference.sums(a, b, 131, 124)),
            Contender(functools.partial(mg.qgemm, a, b, 131, 124, None, c)),
            {"ort": onnx_product(a, b, c)},
        )


def precision_sweep(report: Report) -> None:
    """LiteRT quantizes rows on the fly too. It widens half-float weights once, when it loads."""
    for _, m, n, k in draw.products("precision", 60):
        x, weight, y = normal(m, k), normal(n, k) * np.float32(0.5), np.empty((m, n), np.float32)
        units, scales = quantize_rows(weight)
        tensor, case = peers.LiteTensor, f"{m}x{n}x{k}"
        stored = {
            "f16": tensor(weight.astype(np.float16).astype(np.float32)),
            "int8": tensor(units.astype(np.int8), scales.ravel().tolist(), [0] * n),
        }
        for name, weights in stored.items():
            expected = reference.linear(x, weight, precision=name)
            if name == "int8":  # each has its own way to round x
                expected = Expected(expected.values, np.abs(x).max() * np.abs(weight).sum(1) / 100)
            ours = Contender(functools.partial(mg.Linear(weight, precision=name), x, y))
            litert = peers.litert_dense(tensor(x), weights, None, tensor(y))
            report.compare(f"Linear sweep, {name}", case, expected, ours, {"litert": litert})


def packing(report: Report) -> None:
    """Making a layer, beside NumPy doing only the conversion or the transposition."""
    for n, k in ((400, 200), (1001, 307), (1536, 512), (64, 4096)):
        floats, bytes_ = normal(n, k), uniform("int8", n, k)
        pairs = {
            "QLinear": (functools.partial(mg.QLinear, bytes_), bytes_.T.copy),
            **{
                name: (functools.partial(mg.Linear, floats, precision=name), convert)
                for name, convert in (
                    ("f16", functools.partial(floats.T.astype, np.float16, "C")),
                    ("int8", functools.partial(quantize_rows, floats)),
                )
            },
        }
        for name, (ours, numpy) in pairs.items():
            times = best_times({"ours": ours, "numpy": numpy})
            report.record("narrow packing", f"{name} {n}x{k}", times.pop("ours"), times)


FEATURES = {
    "qlinear-sweep": qlinear_sweep,
    "qgemm-sweep": qgemm_sweep,
    "precision-sweep": precision_sweep,
    "narrow-packing": packing,
}
