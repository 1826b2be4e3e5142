"""How a quantized product's int32 sums become its outputs."""

import operator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from mobilegemm.c_api.api import section_api

OUTPUT_TYPES = ("uint8", "int8", "int16", "int32")
_INT32 = np.iinfo(np.int32)


def integer(name: str, value: Any, low: int = _INT32.min, high: int = _INT32.max) -> int:
    """An array of one element will do, which is how ONNX stores a zero point."""
    if isinstance(value, np.ndarray) and value.size == 1:
        value = value.item()
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} is a {type(value).__name__}, but must be an integer") from None
    if not low <= number <= high:
        raise ValueError(f"{name} is {number}, but must be from {low} to {high}")
    return number


def integer_type(name: str, value: Any, allowed: tuple[str, ...]) -> np.dtype[Any]:
    for dtype in map(np.dtype, allowed):
        if value is not None and dtype == value:
            return dtype
    raise TypeError(f"{name} is {value!r}, but must be one of {', '.join(allowed)}")


def type_constant(dtype: DTypeLike) -> int:
    """The `mg_integer` for a NumPy type."""
    return section_api("qgemm.h").value(f"MG_TYPE_{np.dtype(dtype).name.upper()}")


@dataclass(frozen=True, eq=False, init=False)
class Requant:
    dtype: np.dtype[Any]
    packed: NDArray[np.int32] = field(repr=False)
    """What the shim reads: `fields`, without the scale, and then the bits of the scales."""

    def _set(self, kind: str, dtype: DTypeLike, **values: Any) -> None:
        dtype = integer_type("dtype", dtype, OUTPUT_TYPES)
        words = [section_api("qgemm.h").value(f"MG_REQUANT_{kind}"), type_constant(dtype)]
        words += [values.get(name, 0) for name in _NUMBERS]
        scales = np.asarray(values.get("scale", ()), np.float32).ravel()
        packed = np.concatenate([np.array(words, np.int32), scales.view(np.int32)])
        packed.flags.writeable = False
        vars(self).update(values, dtype=dtype, packed=packed)

    def fields(self) -> dict[str, Any]:
        """`mg_requant`'s fields. `scales` is there, as an array, if each column has its own."""
        names = ("kind", "type", *_NUMBERS)
        found: dict[str, Any] = dict(zip(names, self.packed.tolist(), strict=False))
        scales = self.packed[len(names) :].view(np.float32)
        if scales.size:
            found |= {"scales": scales} if scales.size > 1 else {"scale": float(scales[0])}
        return found

    def check_columns(self, n: int) -> None:
        """Raises if it can't serve an output of `n` columns."""


_NUMBERS = ("offset", "multiplier", "shift", "zero_point")


@dataclass(frozen=True, eq=False, init=False)
class ShiftRequant(Requant):
    """`((sum + offset) * multiplier + half) >> shift`, saturated to `dtype`. Ties go up."""

    offset: int
    multiplier: int
    shift: int

    def __init__(self, offset: int, multiplier: int, shift: int, dtype: DTypeLike) -> None:
        self._set(
            "SHIFT",
            dtype,
            offset=integer("offset", offset),
            multiplier=integer("multiplier", multiplier),
            shift=integer("shift", shift, 0, 62),
        )


@dataclass(frozen=True, eq=False, init=False)
class ScaleRequant(Requant):
    """`rint(float32(sum) * scale) + zero_point`, saturated to `dtype`. Ties go to even.

    `scale` is one value, or one for each column.
    """

    scale: NDArray[np.float32]
    zero_point: int

    def __init__(self, scale: ArrayLike, zero_point: int, dtype: DTypeLike) -> None:
        given = np.asarray(scale)
        if given.dtype.kind not in "fiu":
            raise TypeError(f"scale is {given.dtype.name}, but must be real numbers")
        if given.ndim > 1:
            raise ValueError(f"scale has shape {given.shape}, but must be one value or (N,)")
        with np.errstate(over="ignore"):
            narrow = given.astype(np.float32)
        if not np.isfinite(narrow).all():
            culprit = given[~np.isfinite(narrow)][0]
            raise ValueError(f"scale holds {culprit}, but must be finite as a float32")
        narrow.flags.writeable = False
        self._set("SCALE", dtype, scale=narrow, zero_point=integer("zero_point", zero_point))

    def check_columns(self, n: int) -> None:
        if self.scale.size not in (1, n):
            raise ValueError(
                f"requant has {self.scale.size} scales, but must have 1, or {n} for the columns"
            )
