"""The GRU and the LSTM on drawn cases that nothing was tuned to."""

import random
from collections.abc import Iterator
from typing import Any

import numpy as np

import mobilegemm as mg
from benchmarks import draw, recurrent_peers
from benchmarks.features.gemm import normal
from benchmarks.features.recurrent import (
    PEER_INT8_ERROR,
    expected_output,
    layer_of,
    peers_of,
    random_weights,
)
from benchmarks.harness import Contender, Report, best_times
from mobilegemm.layers.gru import GruForm
from mobilegemm.layers.lstm import LstmForm
from mobilegemm.measure.verifying.case import laid_out

_MOST_WORK = 1 << 26


def _cases(purpose: str, count: int) -> Iterator[tuple[random.Random, int, int, Any]]:
    """(rng, frames, batch, weights). Half have one sequence, and some GRUs the reset before."""
    rng = draw.generator(purpose)
    while count:
        frames, batch = draw.size(rng, 256), rng.choice([1, draw.size(rng, 256)])
        sizes = draw.size(rng, 1024), draw.size(rng, 1024)
        after = "int8" in purpose or rng.random() > 1 / 3
        form = LstmForm(*sizes) if "lstm" in purpose else GruForm(*sizes, reset_after=after)
        if frames * batch * (form.frame_operations // 2 + 3000) <= _MOST_WORK:
            count -= 1
            yield rng, frames, batch, random_weights(form, count)


def _after_copying(peer: Contender, dense: Any, view: Any) -> Contender:
    return peer._replace(run=lambda: np.copyto(dense, view) or peer.run())


def _compare(
    report: Report, rng: random.Random, frames: int, batch: int, weights: Any, precision: str
) -> None:
    """Peers read only dense arrays, so their time includes copying a view of x, but not of y."""
    form, layouts = weights.form, [rng.choice(draw.LAYOUTS) for _ in "xy"]
    dense, layer = normal(frames, batch, form.inputs), layer_of(weights, precision)
    x, y = laid_out(dense, layouts[0]), laid_out(normal(frames, batch, form.hidden), layouts[1])
    expected = expected_output(weights, x, (), precision)
    if precision == "int8":
        expected = expected._replace(tolerance=expected.tolerance * PEER_INT8_ERROR)
    words = [f"{frames}x{batch}x{form.inputs}x{form.hidden}", *map(draw.initials, layouts)]
    case = " ".join(words + ["before"] * (form.kind == "gru" and not form.reset_after))
    others = peers_of(weights, dense, (), precision == "int8")
    if not x.flags.c_contiguous:
        others = {name: _after_copying(peer, dense, x) for name, peer in others.items()}
    ours = Contender(lambda: layer(x, out=y), lambda: y)
    report.compare(f"{form.kind.upper()} {precision} sweep", case, expected, ours, others)


def sweep(kind: str, precision: str, count: int) -> Any:
    def feature(report: Report) -> None:
        for case in _cases(f"{kind} {precision}", count):
            _compare(report, *case, precision)

    return feature


def _compare_packing(report: Report, weights: Any) -> None:
    form, (cell,) = weights.form, weights.cells
    x, arrays = (
        normal(1, 1, form.inputs),
        (np.array([cell.input_weight]), cell.recurrent_weight[None]),
    )

    def onnx_runtime() -> None:
        peer = recurrent_peers.onnx_runtime(weights, x)  # it owns the memory that `run` writes
        peer.run()

    times = best_times(
        {
            "ours": lambda: mg.GRU.from_onnx(*arrays)(x),
            "ort": onnx_runtime,
        }
    )
    report.record("GRU packing", f"{form.inputs}x{form.hidden}", times.pop("ours"), times)


def packing(report: Report) -> None:
    """From arrays of weights to the first result."""
    for *_, weights in _cases("gru packing", 12):
        _compare_packing(report, weights)


FEATURES = {
    "gru-sweep": sweep("gru", "f32", 70),
    "gru-int8-sweep": sweep("gru", "int8", 25),
    "gru-packing": packing,
    "lstm-sweep": sweep("lstm", "f32", 70),
    "lstm-int8-sweep": sweep("lstm", "int8", 25),
}
