"""Float GEMM and dense layers in float64, with the error that float32 may add."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from mobilegemm.reference.activations import activate
from mobilegemm.reference.expected import Expected

_EPSILON = float(np.finfo(np.float32).eps)


def gemm(
    a: NDArray[Any],
    b: NDArray[Any],
    c: NDArray[Any] | None = None,
    alpha: float = 1.0,
    beta: float = 0.0,
) -> Expected:
    """By the BLAS rules, an operand that is scaled by zero is not read."""
    a, b = (x.astype(np.float64) if alpha else np.zeros(x.shape) for x in (a, b))
    with np.errstate(invalid="ignore"):
        values, magnitude = alpha * (a @ b), abs(alpha) * (np.abs(a) @ np.abs(b))
        if beta and c is not None:
            values = values + beta * c.astype(np.float64)
            magnitude = magnitude + np.abs(beta * c)
    # Rounding errors mostly cancel, so they grow as the root of the depth.
    return Expected(np.asarray(values), magnitude * _EPSILON * (4 + np.sqrt(a.shape[-1])))


def half_arithmetic_error(x: NDArray[Any], weight: NDArray[Any]) -> NDArray[np.float64]:
    """What a layer's error may gain as `x` and short sums of products round to halves."""
    x, weight = np.abs(x.astype(np.float64)), np.abs(weight.astype(np.float64))
    with np.errstate(invalid="ignore"):
        rounding = x @ weight.T * 2**-11 * (4 + np.sqrt(min(x.shape[-1], 128)))
        underflow = x.max(axis=-1, keepdims=True, initial=0) * 2**-27 * (weight + 2).sum(axis=-1)
    return np.asarray(rounding + underflow)


def linear(
    x: NDArray[Any],
    weight: NDArray[Any],
    bias: NDArray[Any] | None = None,
    activation: str | None = None,
) -> Expected:
    sums = gemm(x, weight.T, bias, beta=1.0)
    # No activation has a slope above 1.
    own_error = 0.0 if activation in (None, "identity", "relu") else 4 * _EPSILON
    return Expected(activate(sums.values, activation), sums.tolerance + own_error)
