"""The LSTM in float64."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mobilegemm.layers.lstm import LstmForm, LstmWeights
from mobilegemm.layers.recurrent import Cell
from mobilegemm.reference.activations import Floats
from mobilegemm.reference.expected import Expected
from mobilegemm.reference.recurrent import Kind, Product, activated, exact


def _step(
    form: LstmForm, index: int, cell: Cell, times: Product, x: Floats, state: Sequence[Floats]
) -> list[Floats]:
    (h, c), functions = state, form.activations[index % form.directions]
    sums = np.split(x + times(h, cell.recurrent_weight) + cell.recurrent_bias, 4, axis=1)

    def gate(number: int, c: Floats) -> Floats:
        seen = 0 if cell.peepholes is None else np.split(cell.peepholes, 3)[number] * c
        return activated(sums[number] + seen, functions.gate, form.clip)

    i = gate(0, c)
    f = 1 - i if form.coupled else gate(2, c)
    c = f * c + i * activated(sums[3], functions.candidate, form.clip)
    h = gate(1, c) * activated(c, functions.output, None)
    return [h if cell.proj_weight is None else times(h, cell.proj_weight), c]


LSTM = Kind(_step)


def lstm(
    weights: LstmWeights,
    x: NDArray[Any],
    state: Sequence[NDArray[Any] | None] | None = None,
    lengths: NDArray[Any] | None = None,
    precision: str = "f32",
) -> list[Expected]:
    """The output, the final h and the final c, for `x` of (T, B, I)."""
    return exact(LSTM, weights, x, state or [None, None], lengths, precision)
