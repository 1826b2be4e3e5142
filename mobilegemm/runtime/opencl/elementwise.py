"""Fused elementwise kernels on tensors."""

import numbers
from collections.abc import Mapping
from functools import cache

import numpy as np

from mobilegemm.codegen.elementwise import evaluate_source
from mobilegemm.layers.expression import Expression
from mobilegemm.runtime.elementwise_rules import broadcast_shape, checked_operand
from mobilegemm.runtime.library import Handle
from mobilegemm.runtime.native import struct
from mobilegemm.runtime.opencl.device import Device
from mobilegemm.runtime.opencl.stacks import broadcast_strides, launches, stack_shape, stack_strides
from mobilegemm.runtime.opencl.tensor import (
    Tensor,
    apart,
    checked_output,
    checked_tensor,
    device_among,
)


@cache
def _kernel(device: Device, expression: Expression) -> Handle:
    source = evaluate_source(expression).encode()
    return device.create("fused", source, len(expression.names), device.context)


def _is_in_place(x: Tensor, y: Tensor) -> bool:
    return x.layout.__array_interface__ == y.layout.__array_interface__


def elementwise(expression: Expression, operands: Mapping[str, object], out: object) -> Tensor:
    """`operands` are in the order of the expression's names."""
    device = device_among(*operands.values(), out)
    tensors = {
        name: checked_tensor(name, x, device, np.float32)
        for name, x in operands.items()
        if not isinstance(x, numbers.Real)
    }
    layouts = {name: x.layout for name, x in tensors.items()}
    shape = broadcast_shape(layouts | ({"out": out.layout} if isinstance(out, Tensor) else {}))
    y = checked_output("out", out, device, np.float32, shape)
    tensors = {name: x if _is_in_place(x, y) else apart(x, y) for name, x in tensors.items()}

    inputs = (struct("mg_cl_input") * len(operands))()
    by_name = dict(zip(operands, inputs, strict=True))
    for name in operands.keys() - tensors.keys():
        by_name[name].number = checked_operand(name, operands[name]).item()
    strides = [broadcast_strides(x.layout, shape) for x in (*tensors.values(), y)]
    extents, steps, starts = launches(shape, strides, 4)
    kernel = _kernel(device, expression)
    for offsets in starts:
        for (name, x), step, offset in zip(tensors.items(), steps, offsets, strict=False):
            by_name[name].view, by_name[name].strides = x.view(offset), stack_strides(step, 4)
        to = (y.view(offsets[-1]), stack_strides(steps[-1], 4))
        device.run("fused_run", kernel.address, stack_shape(extents), inputs, *to)
    return y
