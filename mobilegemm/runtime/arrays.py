"""Checking the arrays that users pass, and tidying those that the shim declines."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from mobilegemm.user_input.arguments import Array as Array
from mobilegemm.user_input.arguments import checked_input as checked_input
from mobilegemm.user_input.arguments import float_weights as float_weights
from mobilegemm.user_input.arguments import require_dtype as require_dtype
from mobilegemm.user_input.arguments import require_shape as require_shape


def on_device(*values: object) -> bool:
    """Whether any is an OpenCL tensor. It doesn't import their class."""
    return any(getattr(type(value), "backend", None) == "opencl" for value in values)


def element_strides(array: Array) -> list[int]:
    return [stride // array.itemsize for stride in array.strides]


def matmul_shape(a: Array, b: Array) -> tuple[int, ...]:
    for name, operand in (("a", a), ("b", b)):
        if operand.ndim == 0:
            raise ValueError(f"{name} is a scalar, but must have at least one axis")
    shapes = f"a has shape {a.shape} and b has shape {b.shape}"
    depth = b.shape[-2 if b.ndim > 1 else 0]
    if a.shape[-1] != depth:
        raise ValueError(f"{shapes}, but a's {a.shape[-1]} columns must equal b's {depth} rows")
    try:
        batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    except ValueError:
        raise ValueError(f"{shapes}, but their batch axes must broadcast") from None
    return (*batch, *a.shape[-2:-1], *(b.shape[-1:] if b.ndim > 1 else ()))


def layer_shape(name: str, x: Array, inputs: int, outputs: int) -> tuple[int, ...]:
    """The shape of a dense layer's result."""
    if x.shape[-1:] != (inputs,):
        raise ValueError(f"{name} has shape {x.shape}, but must have shape (..., {inputs})")
    return (*x.shape[:-1], outputs)


def _strides_nest(array: Array) -> bool:
    """Whether each stride steps past all that the smaller ones reach, as the library requires."""
    reach = array.itemsize
    for stride, extent in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if extent > 1 and stride < reach:
            return array.size == 0
        reach += (extent - 1) * stride
    return True


def _overlaps_itself(array: Array) -> bool:
    axes = list(zip(array.shape, array.strides, strict=True))
    if array.nbytes > array.itemsize + sum((extent - 1) * abs(stride) for extent, stride in axes):
        return True
    offsets = sum(np.ix_(*(np.arange(extent) * stride for extent, stride in axes)))
    return bool((np.diff(np.sort(offsets, axis=None)) < array.itemsize).any())


def checked_output(name: str, out: object, dtype: DTypeLike, shape: Sequence[int]) -> Array:
    if not isinstance(out, np.ndarray):
        raise TypeError(f"{name} is a {type(out).__name__}, but must be a NumPy array")
    require_dtype(name, out, [dtype])
    require_shape(name, out, *shape)
    if not out.flags.writeable:
        raise ValueError(f"{name} is read-only, but must be writable")
    if not _strides_nest(out) and _overlaps_itself(out):
        raise ValueError(f"{name} has strides {out.strides}, but its elements must be distinct")
    return out


def into_output(
    run: Callable[..., Any],
    inputs: Sequence[Array],
    out: object,
    dtype: DTypeLike,
    shape: Sequence[int],
) -> Any:
    """Calls `run(*inputs, out)`, on copies of whatever the library can't use where it lies."""
    if out is None:
        return run(*inputs, None)
    out = checked_output("out", out, dtype, shape)
    if out.flags.aligned and _strides_nest(out):
        return run(*(x.copy() if np.may_share_memory(x, out) else x for x in inputs), out)
    out[...] = run(*inputs, out.copy())
    return out
