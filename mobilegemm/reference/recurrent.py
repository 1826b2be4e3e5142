"""A stack of recurrent cells in float64, and how far from it the library may be."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mobilegemm.layers.precisions import narrowed, quantize_rows
from mobilegemm.layers.recurrent import Activation, Cell, Form, Weights
from mobilegemm.reference.activations import Floats, activate
from mobilegemm.reference.expected import Expected

TOLERANCES = {"f32": 1e-5, "f16": 2e-3, "f16-compute": 4e-3, "int8": 0.016}
"""The largest error with PyTorch's initial weights, and up to H standard normal inputs."""
_STATE_ERROR = 2e-6
"""Several times what float32 costs a state within ±1."""


def activated(x: Floats, activation: Activation, clip: float | None) -> Floats:
    if clip is not None:
        x = np.clip(x, -clip, clip)
    if activation.name == "hard_sigmoid":
        return np.clip(activation.slope * x + activation.offset, 0, 1)
    return activate(x, activation.name)


Product = Callable[[Floats, NDArray[Any]], Floats]
"""Multiplies rows by a weight that has a row for each output."""


class Kind(NamedTuple):
    step: Callable[[Any, int, Cell, Product, Floats, Sequence[Floats]], list[Floats]]
    """Takes the form, a cell's number and weights, the input's sums and the state to the next."""
    refined_gates: int = 0
    """How many of the last gates see the first layer's input at twice int8's bits."""


class _Arithmetic:
    """How the rows of a product are rounded: not at all, or to int8 as the CPU's kernels do.

    A computed value that is nearly halfway between two bytes may round either way in float32.
    "flipped" rounds each of those the other way, and "inputs" rounds only the first layer's input.
    """

    def __init__(
        self, rounds: Literal["nothing", "inputs", "all", "flipped"], batch: int, margin: float = 0
    ) -> None:
        self._rounds, self._margin = rounds, margin
        self.doubtful = np.zeros(batch, bool)
        """The sequences that had such a value."""

    def given(self, x: Floats, weight: NDArray[Any], refined_rows: int) -> Floats:
        """The product of the caller's own floats, whose rounding is never in doubt."""
        if self._rounds == "nothing":
            return np.asarray(x @ weight.T)
        units, scale = quantize_rows(x)
        sums = np.asarray(units.astype(np.float64) * scale @ weight.T)
        rest = np.rint((x.astype(np.float32) * (1 / scale) - units) * np.float32(254))
        first = len(weight) - refined_rows
        sums[..., first:] += rest.astype(np.float64) * scale / 254 @ weight[first:].T
        return sums

    def computed(self, x: Floats, weight: NDArray[Any]) -> Floats:
        if self._rounds in ("nothing", "inputs"):
            return np.asarray(x @ weight.T)
        units, scale = quantize_rows(x)
        off = x / scale - units
        near = (0.5 - abs(off)) * scale < self._margin * np.maximum(127 * scale, 1)
        near &= off != 0
        self.doubtful |= near.any(axis=(*range(x.ndim - 2), -1))
        units = units + np.sign(off) * (near & (self._rounds == "flipped"))
        return np.asarray(units * scale @ weight.T)


class _Call(NamedTuple):
    kind: Kind
    weights: Weights[Form]
    x: NDArray[Any]
    state: Sequence[NDArray[Any] | None]
    lengths: NDArray[Any] | None

    def run(self, arithmetic: _Arithmetic) -> tuple[list[Floats], float]:
        """The output and each array of the final state, and their largest value on the way."""
        form, (frames, batch, _) = self.weights.form, self.x.shape
        y, largest = self.x.astype(np.float64), 1.0
        finals = [
            np.zeros((form.cells, batch, features)) if given is None else given.astype(np.float64)
            for given, features in zip(self.state, form.states.values(), strict=True)
        ]
        lengths = np.full(batch, frames) if self.lengths is None else np.asarray(self.lengths)
        for index, cell in enumerate(self.weights.cells):
            if (side := index % form.directions) == 0:
                x, y = y, np.zeros((frames, batch, form.outputs))
            if cell.input_weight is None:
                sums = x
            elif index < form.directions:
                sums = arithmetic.given(x, cell.input_weight, self.kind.refined_gates * form.hidden)
            else:
                sums = arithmetic.computed(x, cell.input_weight)
            sums, output = sums + cell.input_bias, np.split(y, form.directions, axis=2)[side]
            for t in range(frames)[:: -1 if form.is_reversed(index) else 1]:
                state, valid = [final[index] for final in finals], (t < lengths)[:, None]
                new = self.kind.step(form, index, cell, arithmetic.computed, sums[t], state)
                for old, part in zip(state, new, strict=True):
                    np.copyto(old, part, where=valid)
                    largest = np.abs(old).max(initial=largest, where=np.isfinite(old))
                output[t] = np.where(valid, new[0], 0)
        return [y, *finals], float(largest)


def _input_gain(weights: Weights[Form]) -> float:
    """How many times larger the input's sums, and so their errors, are than in such a layer."""
    matrices = (cell.input_weight for cell in weights.cells if cell.input_weight is not None)
    powers = (3 * np.square(m, dtype=np.float64).sum() / max(len(m), 1) for m in matrices)
    return max([1.0, *(round(power**0.5, 1) for power in powers if np.isfinite(power))])


@np.errstate(invalid="ignore")
def exact(
    kind: Kind,
    weights: Weights[Form],
    x: NDArray[Any],
    state: Sequence[NDArray[Any] | None],
    lengths: NDArray[Any] | None,
    precision: str,
) -> list[Expected]:
    """The output and the final state, with the documented error of a precision as the tolerance."""
    results, largest = _Call(kind, weights, x, state, lengths).run(_Arithmetic("nothing", 0))
    tolerance = TOLERANCES[precision] * largest * _input_gain(weights)
    return [Expected(values, tolerance) for values in results]


def _narrowed_cell(cell: Cell, precision: str) -> Cell:
    changed = {}
    for field, weight in vars(cell).items():
        if field.endswith("weight") and weight is not None:
            values, scales = narrowed(weight, precision)
            changed[field] = values.astype(np.float32) * (1 if scales is None else scales[:, None])
    return replace(cell, **changed)


@np.errstate(invalid="ignore")
def as_computed(
    kind: Kind,
    weights: Weights[Form],
    x: NDArray[Any],
    state: Sequence[NDArray[Any] | None],
    lengths: NDArray[Any] | None,
    precisions: Sequence[str],
    rounds_rows: bool,
) -> list[Expected]:
    """The same within float32's error, by rounding what the library rounds.

    The weights go through each of `precisions`, and `rounds_rows` takes what they multiply to int8.
    Once a value could have rounded either way, its sequence may be off by what such choices cost.
    """
    for precision in precisions:
        weights = replace(weights, cells=tuple(_narrowed_cell(c, precision) for c in weights.cells))
    call, gain, batch = _Call(kind, weights, x, state, lengths), _input_gain(weights), x.shape[1]
    arithmetic = _Arithmetic("all" if rounds_rows else "nothing", batch, _STATE_ERROR * gain)
    results, largest = call.run(arithmetic)
    error = TOLERANCES["f16-compute" if "f16-compute" in precisions else "f32"]
    tolerance = np.full((batch, 1), error * largest * gain)
    if not arithmetic.doubtful.any():
        return [Expected(values, tolerance) for values in results]
    flipped, _ = call.run(_Arithmetic("flipped", batch, _STATE_ERROR * gain))
    unrounded, _ = call.run(_Arithmetic("inputs", batch))
    gaps = [abs(np.array(x[1:]) - x[0]) for x in zip(results, flipped, unrounded, strict=True)]
    tolerance[arithmetic.doubtful] += 2 * max(x.max(initial=0, where=np.isfinite(x)) for x in gaps)
    return [Expected(values, tolerance) for values in results]
