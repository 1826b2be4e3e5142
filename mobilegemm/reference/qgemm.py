"""Quantized GEMM in integers, and dense layers with narrow weights."""

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from mobilegemm.layers.precisions import ELEMENTS, quantize_rows
from mobilegemm.layers.requant import Requant, ScaleRequant, ShiftRequant
from mobilegemm.reference import gemm
from mobilegemm.reference.expected import Expected
from mobilegemm.user_input.arguments import Array


def sums(
    a: Array, b: Array, a_zero: int = 0, b_zero: ArrayLike = 0, bias: ArrayLike | None = None
) -> NDArray[np.int64]:
    """`b_zero` and `bias` are one value or one per column."""
    # Float64 is exact for any product that is allowed, and much faster than NumPy's integers.
    product = (a.astype(np.float64) - a_zero) @ (b.astype(np.float64) - np.asarray(b_zero))
    return np.asarray(product.astype(np.int64) + np.asarray(0 if bias is None else bias, np.int64))


def saturate(values: Array, dtype: DTypeLike) -> Array:
    limits = np.iinfo(np.dtype(dtype).name)
    return np.asarray(np.clip(values, limits.min, limits.max)).astype(dtype)


def shift_requant(acc: Array, offset: int, multiplier: int, shift: int, dtype: DTypeLike) -> Array:
    wide = (acc.astype(object) + offset) * multiplier + (1 << shift >> 1)
    return saturate(np.asarray(wide >> shift, object), dtype)


def scale_requant(acc: Array, scale: ArrayLike, zero_point: int, dtype: DTypeLike) -> Array:
    with np.errstate(over="ignore", under="ignore"):
        rounded = np.rint(acc.astype(np.float32) * np.asarray(scale, np.float32))
    return saturate(rounded.astype(np.float64) + zero_point, dtype)


def requantized(acc: Array, requant: Requant | None) -> Array:
    match requant:
        case ShiftRequant():
            return shift_requant(
                acc, requant.offset, requant.multiplier, requant.shift, requant.dtype
            )
        case ScaleRequant():
            return scale_requant(acc, requant.scale, requant.zero_point, requant.dtype)
    return acc.astype(np.int32)


def as_stored(x: Array, precision: str) -> Array:
    """The values that rows of weights have once a layer of this precision holds them."""
    if precision == "int8":
        units, scale = quantize_rows(x)
        return units.astype(np.float64) * scale
    return x.astype(ELEMENTS[precision])


def linear(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    activation: str | None = None,
    precision: str = "f32",
) -> Expected:
    """A dense layer of any precision. The tolerance covers its arithmetic's rounding alone."""
    rows = as_stored(x, precision) if precision == "int8" else x
    expected = gemm.linear(rows, as_stored(weight, precision), bias, activation)
    if precision != "f16-compute":
        return expected
    return Expected(expected.values, expected.tolerance + gemm.half_arithmetic_error(x, weight))
