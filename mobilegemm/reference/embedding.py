"""Embedding lookups and bags."""

import itertools
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mobilegemm.layers.precisions import narrowed
from mobilegemm.reference.expected import Expected

_EPSILON = float(np.finfo(np.float32).eps)


class Table(NamedTuple):
    """A table as it is stored."""

    values: NDArray[Any]
    scales: NDArray[np.float32] | None = None
    """What each row of an int8 table is multiplied by."""

    def rows(self, ids: NDArray[Any]) -> NDArray[Any]:
        if self.scales is None:
            return np.asarray(self.values[ids])
        scales = self.scales[ids].reshape(ids.shape + (1,) * (self.values.ndim - 1))
        with np.errstate(invalid="ignore"):
            return np.asarray(self.values[ids] * scales)


def stored(weight: NDArray[Any], precision: str) -> Table:
    """Float weights as a dense table of this precision."""
    return Table(*narrowed(weight, precision))


def lookup(table: Table, ids: NDArray[Any]) -> Expected:
    """Negative ids count from the end."""
    return Expected(table.rows(ids))


def bag(
    table: Table, ids: NDArray[Any], offsets: NDArray[Any] | None = None, mode: str = "sum"
) -> Expected:
    """Without `offsets`, each row of 2-D `ids` is a bag."""
    starts = np.arange(len(ids)) * ids.shape[-1] if offsets is None else offsets
    rows = table.rows(ids.ravel()).astype(np.float64)
    values, tolerance = np.zeros((2, len(starts), *rows.shape[1:]))
    for index, (start, end) in enumerate(itertools.pairwise([*starts.tolist(), ids.size])):
        divisor = max(end - start, 1) if mode == "mean" else 1
        with np.errstate(invalid="ignore"):
            values[index] = rows[start:end].sum(0) / divisor
        magnitude = np.abs(rows[start:end]).sum(0) / divisor
        tolerance[index] = magnitude * _EPSILON * (2 + np.sqrt(end - start))
    return Expected(values, tolerance)
