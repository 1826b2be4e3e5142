"""Fused elementwise kernels, beside NumPy with `out=` and so no temporary."""

import itertools
import math

import numpy as np

import mobilegemm as mg
from benchmarks import draw
from benchmarks.harness import Contender, Report
from mobilegemm.measure.verifying.case import laid_out
from mobilegemm.reference.expected import Expected

SHAPE = (72, 53, 97)


def compare(
    report: Report, group: str, case: str, a: np.ndarray, b: np.ndarray, c: np.ndarray
) -> None:
    fused, out, multiply, add = mg.elementwise("a + b * c"), np.empty_like(a), np.multiply, np.add
    ours = Contender(lambda: fused(a=a, b=b, c=c, out=out))
    # Where b * c is smaller than the result, NumPy need compute only that much.
    product = out if (b * c).shape == out.shape else b * c
    numpy = Contender(lambda: add(a, multiply(b, c, product), out))
    report.compare(group, case, Expected(a + b * c), ours, {"numpy": numpy})


def elementwise(report: Report) -> None:
    rng = np.random.default_rng(0)
    a, b, c = (rng.standard_normal(SHAPE, np.float32) for _ in range(3))
    compare(report, "a + b * c", "72x53x97", a, b, c)
    others = {
        "2x3": [x[0, :2, :3].copy() for x in (a, b, c)],
        "53x97": [x[0] for x in (a, b, c)],
        "4000000": [np.resize(x, 4_000_000) for x in (a, b, c)],
        "broadcast": [a, b[0, 0], c[..., :1].copy()],
        "padded": [x[..., :90] for x in (a, b, c)],
        "rows of 3": [a.reshape(-1, 3), b[0, 0, :3], c.reshape(-1, 3)],
        "every other": [x[..., ::2] for x in (a, b, c)],
        "all transposed": [a.T, b.T, c.T],
        "one transposed": [a.reshape(-1, 97), b.reshape(97, -1).T, c.reshape(-1, 97)],
    }
    for case, operands in others.items():
        compare(report, "a + b * c, others", case, *operands)


def sweep(report: Report) -> None:
    rng, values = draw.generator("elementwise"), np.random.default_rng(0)
    shapes = ([draw.size(rng) for _ in range(rng.randint(2, 3))] for _ in itertools.count())
    for shape in itertools.islice((s for s in shapes if math.prod(s) <= 1 << 20), 70):
        # The first operand has the whole shape, and the others may be broadcast along any axis.
        own = [shape, *([n if rng.random() < 0.8 else 1 for n in shape] for _ in range(2))]
        layouts = [rng.choice(draw.LAYOUTS) for _ in own]
        pairs = list(zip(own, layouts, strict=True))
        operands = [laid_out(values.standard_normal(s, np.float32), layout) for s, layout in pairs]
        case = " ".join("x".join(map(str, s)) + draw.initials(layout) for s, layout in pairs)
        compare(report, "elementwise sweep", case, *operands)


FEATURES = {"elementwise": elementwise, "elementwise-sweep": sweep}
