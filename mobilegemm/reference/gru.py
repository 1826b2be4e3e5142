"""The GRU in float64."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mobilegemm.layers.gru import GruForm, GruWeights
from mobilegemm.layers.recurrent import Cell
from mobilegemm.reference.activations import Floats
from mobilegemm.reference.expected import Expected
from mobilegemm.reference.recurrent import Kind, Product, activated, exact


def _step(
    form: GruForm, index: int, cell: Cell, times: Product, x: Floats, state: Sequence[Floats]
) -> list[Floats]:
    (h,), functions = state, form.activations[index % form.directions]
    xz, xr, xc = np.split(x, 3, axis=1)
    hz, hr, hc = np.split(times(h, cell.recurrent_weight) + cell.recurrent_bias, 3, axis=1)
    z, r = (activated(sums, functions.gate, form.clip) for sums in (xz + hz, xr + hr))
    last = slice(2 * form.hidden, None)
    if form.reset_after:
        recurrent = r * hc
    else:
        recurrent = times(r * h, cell.recurrent_weight[last]) + cell.recurrent_bias[last]
    c = activated(xc + recurrent, functions.candidate, form.clip)
    return [(1 - z) * h + z * c if form.update_takes_candidate else z * h + (1 - z) * c]


GRU = Kind(_step, refined_gates=1)


def gru(
    weights: GruWeights,
    x: NDArray[Any],
    h0: NDArray[Any] | None = None,
    lengths: NDArray[Any] | None = None,
    precision: str = "f32",
) -> list[Expected]:
    """The output (T, B, directions * H) and the final state (cells, B, H), for `x` of (T, B, I)."""
    return exact(GRU, weights, x, [h0], lengths, precision)
