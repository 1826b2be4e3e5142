"""What an elementwise kernel's operands must be, on either back end."""

import numbers
from collections.abc import Mapping

import numpy as np

from mobilegemm.runtime import arrays
from mobilegemm.runtime.arrays import Array


def checked_operand(name: str, value: object) -> Array:
    if isinstance(value, numbers.Real):
        with np.errstate(over="ignore"):
            return np.asarray(float(value), np.float32)
    return arrays.checked_input(name, value, np.float32)


def broadcast_shape(operands: Mapping[str, Array]) -> tuple[int, ...]:
    try:
        return np.broadcast_shapes(*(operand.shape for operand in operands.values()))
    except ValueError:
        shapes = ", ".join(f"{name} has shape {x.shape}" for name, x in operands.items())
        raise ValueError(f"{shapes}, but they must broadcast together") from None
