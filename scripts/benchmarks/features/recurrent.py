"""The GRU and the LSTM."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

import mobilegemm as mg
from benchmarks import recurrent_peers
from benchmarks.features.gemm import normal
from benchmarks.harness import Contender, Report, best_times
from mobilegemm.layers.gru import GruForm, GruWeights
from mobilegemm.layers.lstm import LstmForm, LstmWeights
from mobilegemm.layers.recurrent import Form
from mobilegemm.reference.expected import Expected
from mobilegemm.reference.gru import GRU
from mobilegemm.reference.lstm import LSTM
from mobilegemm.reference.recurrent import exact

SHAPES = (
    (1, 1, 64, 64),
    (1, 1, 256, 256),
    (100, 1, 24, 24),
    (100, 1, 64, 128),
    (100, 1, 200, 200),
    (100, 1, 256, 256),
    (100, 1, 512, 512),
    (33, 4, 8, 8),
    (50, 16, 200, 200),
    (50, 64, 256, 256),
)
"""Frames, batch, inputs and hidden units."""
ODD_SHAPES = ((77, 1, 42, 37), (60, 2, 90, 100), (33, 1, 8, 4), (40, 3, 13, 150), (25, 7, 65, 51))
STEP_SHAPES = ((16, 16), (24, 24), (40, 48), (64, 64), (42, 96), (64, 128), (200, 200), (256, 256))
PEER_INT8_ERROR = 10
"""Times ours, since PyTorch quantizes more coarsely."""
_NCNN_MOST_BATCH = {"gru": 4, "lstm": 8}
"""Past this ncnn is many times slower than the others, and would take most of the run."""


def random_weights(form: Form, seed: int = 0) -> Any:
    kind: Any = LstmWeights if form.kind == "lstm" else GruWeights
    return kind.random(form, np.random.default_rng(seed))


def layer_of(weights: Any, precision: str = "f32") -> Any:
    return getattr(mg, weights.form.kind.upper())(weights, precision)


def expected_output(weights: Any, x: Any, state: Sequence[Any], precision: str) -> Expected:
    kind, initial = LSTM if weights.form.kind == "lstm" else GRU, [None] * len(weights.form.states)
    return exact(kind, weights, x, state or initial, None, precision)[0]


def peers_of(weights: Any, x: Any, state: Sequence[Any], int8: bool) -> dict[str, Contender]:
    """Only onnxruntime has a GRU with the reset before, and it has no int8 GRU."""
    form, makers = weights.form, {}
    if form.kind == "lstm" or not int8:
        makers["ort"] = recurrent_peers.onnx_runtime
    if form.kind == "lstm" or form.reset_after:
        makers["torch"] = recurrent_peers.pytorch
        if x.shape[1] <= _NCNN_MOST_BATCH[form.kind]:
            makers["ncnn"] = recurrent_peers.ncnn_layer
    return {
        name: make(weights, x, [s.copy() for s in state], int8) for name, make in makers.items()
    }


def compare_sequence(
    report: Report, group: str, shape: tuple[int, ...], kind: Callable[..., Form], precision: str
) -> None:
    weights, x = random_weights(kind(*shape[2:])), normal(*shape[:3])
    layer, y = layer_of(weights, precision), np.empty((*shape[:2], shape[3]), np.float32)
    expected, case = expected_output(weights, x, (), precision), "x".join(map(str, shape))
    if precision == "int8":
        if problem := expected.mismatch(layer(x)[0]):
            raise SystemExit(f"ours is wrong on {group} {case}: {problem}")
        expected = expected._replace(tolerance=expected.tolerance * PEER_INT8_ERROR)
    ours = Contender(lambda: layer(x, out=y), lambda: y)
    report.compare(group, case, expected, ours, peers_of(weights, x, (), precision == "int8"))


def sequences(name: str, kind: Callable[..., Form], precision: str, report: Report) -> None:
    for group, shapes in ((name, SHAPES), (f"{name}, odd", ODD_SHAPES)):
        for shape in shapes:
            compare_sequence(report, group, shape, kind, precision)


def compare_step(report: Report, form: Form) -> None:
    weights, x = random_weights(form), normal(1, 1, form.inputs)
    parts = [normal(1, 1, size) / 4 for size in form.states.values()]
    expected, others = expected_output(weights, x, parts, "f32"), peers_of(weights, x, parts, False)
    step, frame, y = layer_of(weights).step, x[0], np.empty((1, form.hidden), np.float32)
    state = tuple(parts) if form.kind == "lstm" else parts[0]
    ours, case = Contender(lambda: step(frame, state, y)), f"{form.inputs}x{form.hidden}"
    report.compare(f"{form.kind.upper()} step", case, expected, ours, others)


def steps(kind: type[Form], report: Report) -> None:
    for shape in STEP_SHAPES:
        compare_step(report, kind(*shape))


def scaling(report: Report) -> None:
    """Ours against itself: on long inputs, and in silence, where the state becomes denormal."""
    weights = random_weights(GruForm(64, 64))
    weights.cells[0].input_bias[128:] = weights.cells[0].recurrent_bias[128:] = 0
    gru, h0, y = mg.GRU(weights), normal(1, 1, 64), np.empty((10_000, 1, 64), np.float32)
    sound, silence = normal(10_000, 1, 64), np.zeros((1000, 1, 64), np.float32)
    times = best_times(
        {
            "sound": lambda: gru(sound[:1000], h0, out=y[:1000]),
            "silence": lambda: gru(silence, h0, out=y[:1000]),
            "long": lambda: gru(sound, h0, out=y),
        }
    )
    normal_input = {"1000 frames of sound": times["sound"]}
    report.record("GRU in silence", "1000 frames", times["silence"], normal_input)
    report.record("GRU on long input", "a tenth of 10000 frames", times["long"] / 10, normal_input)


FEATURES = {
    "gru": partial(sequences, "GRU reset after", GruForm, "f32"),
    "gru-before": partial(
        sequences, "GRU reset before", partial(GruForm, reset_after=False), "f32"
    ),
    "gru-f16": partial(sequences, "GRU f16", GruForm, "f16"),
    "gru-int8": partial(sequences, "GRU int8", GruForm, "int8"),
    "gru-step": partial(steps, GruForm),
    "gru-scaling": scaling,
    "lstm": partial(sequences, "LSTM", LstmForm, "f32"),
    "lstm-f16": partial(sequences, "LSTM f16", LstmForm, "f16"),
    "lstm-int8": partial(sequences, "LSTM int8", LstmForm, "int8"),
    "lstm-step": partial(steps, LstmForm),
}
