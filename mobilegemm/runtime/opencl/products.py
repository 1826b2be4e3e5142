"""Products and dense layers on tensors."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from mobilegemm.layers.requant import integer, type_constant
from mobilegemm.runtime import arrays
from mobilegemm.runtime.arrays import Array
from mobilegemm.runtime.native import filled
from mobilegemm.runtime.opencl.device import Provider, device_of
from mobilegemm.runtime.opencl.stacks import broadcast_strides, launches, stack_shape, stack_strides
from mobilegemm.runtime.opencl.tensor import (
    Tensor,
    apart,
    checked_output,
    checked_tensor,
    device_among,
)
from mobilegemm.runtime.qgemm_rules import BYTES, explaining_overflow, output_type, zero_points


def _stacks(depth: int, *operands: tuple[Tensor, Array]) -> Iterator[list[Any]]:
    """Each call's `mg_shape`, then each operand's view and strides.

    An operand comes with a layout of two axes or more, and the output is last.
    """
    *batch, m, n = operands[-1][1].shape
    strides = [broadcast_strides(layout, batch, 2) for _, layout in operands]
    extents, steps, starts = launches(batch, strides, 2)
    for offsets in starts:
        arguments = [stack_shape((*extents, m, n), depth)]
        for (x, layout), step, offset in zip(operands, steps, offsets, strict=True):
            matrix = layout.strides[-2:]
            arguments += (x.view(offset), stack_strides((*step, *matrix), layout.itemsize))
        yield arguments


def _matmul_stacks(a: Tensor, b: Tensor, c: Tensor) -> Iterator[list[Any]]:
    """By the rules of `np.matmul`, where a 1-D operand gains an axis."""
    left, right, result = a.layout, b.layout, c.layout
    if right.ndim == 1:
        right, result = right[:, None], result[..., None]
    if left.ndim == 1:
        left, result = left[None], result[..., None, :]
    return _stacks(left.shape[-1], (a, left), (b, right), (c, result))


def _layer_stacks(x: Tensor, y: Tensor) -> Iterator[list[Any]]:
    return _stacks(x.shape[-1], (x, np.atleast_2d(x.layout)), (y, np.atleast_2d(y.layout)))


def gemm(a: object, b: object, out: object, alpha: Any, beta: Any) -> Tensor:
    device = device_among(a, b, out)
    a, b = checked_tensor("a", a, device, np.float32), checked_tensor("b", b, device, np.float32)
    c = checked_output("out", out, device, np.float32, arrays.matmul_shape(a.layout, b.layout))
    a, b = apart(a, c), apart(b, c)
    for shape, *views in _matmul_stacks(a, b, c):
        device.run("gemm", shape, float(alpha), *views[:4], float(beta), *views[4:])
    return c


def qgemm(
    a: object, b: object, a_zero: object, b_zero: object, requant: Any, out: object
) -> Tensor:
    device = device_among(a, b, out)
    a, b = checked_tensor("a", a, device, *BYTES), checked_tensor("b", b, device, *BYTES)
    shape, n = arrays.matmul_shape(a.layout, b.layout), b.shape[-1] if b.ndim > 1 else 1
    zeros, dtype = zero_points("b_zero", b_zero, n), output_type(requant, n)
    fields = {
        "a_type": type_constant(a.dtype),
        "b_type": type_constant(b.dtype),
        "a_zero": integer("a_zero", a_zero),
        "b_zero" if isinstance(zeros, int) else "b_zeros": zeros,
        "requant": requant.fields() if requant else {},
    }
    c, quantization = (
        checked_output("out", out, device, dtype, shape),
        filled("mg_quantization", fields),
    )
    a, b = apart(a, c), apart(b, c)
    with explaining_overflow(a.shape[-1], f"{a.dtype} times {b.dtype} and these zero points"):
        for sizes, *views in _matmul_stacks(a, b, c):
            device.run("qgemm", sizes, quantization, *views)
    return c


def linear(provider: Provider, weights: Any) -> Callable[..., Tensor]:
    """A layer's call, given its `mg_linear_weights`."""
    device = device_of(provider)
    handle = device.create("linear", weights, device.context)

    def linear(x: object, out: object = None) -> Tensor:
        x = checked_tensor("x", x, device, np.float32)
        shape = arrays.layer_shape("x", x.layout, weights.inputs, weights.outputs)
        y = checked_output("out", out, device, np.float32, shape)
        for arguments in _layer_stacks(apart(x, y), y):
            device.run("linear_run_strided", handle.address, *arguments)
        return y

    return linear


def qlinear(
    provider: Provider, weights: Any, accepted: Sequence[str], dtype: DTypeLike
) -> Callable[..., Tensor]:
    """A layer's call, given its `mg_qlinear_weights` and the types of its input and output."""
    device = device_of(provider)
    handle = device.create("qlinear", weights, device.context)

    def qlinear(a: object, out: object = None) -> Tensor:
        a = checked_tensor("a", a, device, *accepted)
        shape = arrays.layer_shape("a", a.layout, weights.inputs, weights.outputs)
        y = checked_output("out", out, device, dtype, shape)
        for sizes, *views in _layer_stacks(apart(a, y), y):
            device.run("qlinear_run_strided", handle.address, sizes, type_constant(a.dtype), *views)
        return y

    return qlinear
