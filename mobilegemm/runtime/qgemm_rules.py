"""What a quantized product's arguments must be, on either back end."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mobilegemm.layers.requant import Requant, integer
from mobilegemm.user_input.arguments import require_shape

BYTES = ("uint8", "int8")


def column_values(name: str, value: object, n: int) -> NDArray[np.int32]:
    """A new int32 array of one value for each column, from any integers that fit."""
    array = np.asarray(value)
    if array.dtype.kind not in "iu" and array.size:
        raise TypeError(f"{name} is {array.dtype.name}, but must be integers")
    require_shape(name, array, n)
    for extreme in (array.min(initial=0), array.max(initial=0)):
        integer(f"a value of {name}", int(extreme))
    return array.astype(np.int32)


def zero_points(name: str, value: object, n: int) -> int | NDArray[np.int32]:
    """One for all the columns, or one for each."""
    shape = np.asarray(value).shape
    if not shape:
        return integer(name, value)
    return int(column_values(name, value, 1)[0]) if shape == (1,) else column_values(name, value, n)


def output_type(requant: object, n: int) -> np.dtype[Any]:
    if requant is None:
        return np.dtype(np.int32)
    if not isinstance(requant, Requant):
        raise TypeError(
            f"requant is a {type(requant).__name__}, "
            "but must be a ShiftRequant, a ScaleRequant or None"
        )
    requant.check_columns(n)
    return requant.dtype


@contextmanager
def explaining_overflow(k: int, given: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        if "overflow" not in str(error):
            raise
        raise ValueError(f"K is {k}, so sums could overflow int32 with {given}") from None
