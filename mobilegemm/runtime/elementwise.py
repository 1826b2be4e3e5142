"""Fused elementwise kernels."""

import ctypes
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import numpy as np

from mobilegemm.layers.expression import parse_expression
from mobilegemm.runtime import arrays, shim
from mobilegemm.runtime.elementwise_rules import broadcast_shape, checked_operand
from mobilegemm.runtime.layer import Layer
from mobilegemm.toolchain.host import host_elementwise


@cache
def _kernel(expression: str, tier: str) -> int:
    """Its address. The library that holds it stays open."""
    return shim.address(ctypes.CDLL(str(host_elementwise(expression, tier))).mg_elementwise) or 0


def _in_order(names: tuple[str, ...], given: Mapping[str, object]) -> dict[str, object]:
    listed = ", ".join(names) or "no names"
    for name in given:
        if name not in names:
            raise TypeError(f"{name} is given, but the expression has {listed}")
    for name in names:
        if name not in given:
            raise TypeError(f"{name} is missing; the expression has {listed}")
    return {name: given[name] for name in names}


class Elementwise(Layer):
    """`mg.elementwise("a + b * c")(a=a, b=b, c=c, out=None)` computes the expression in one pass.

    An expression has names, numbers, + - * /, and calls of min, max and the activations. Each
    operand is a float32 array or a number, and they broadcast as in NumPy. The first use of an
    expression compiles it into the cache.
    """

    def __init__(self, expression: str) -> None:
        self.expression = expression
        parsed = parse_expression(expression)
        self.names = names = parsed.names

        def general(
            run: Callable[..., Any], /, *positional: object, out: object = None, **given: object
        ) -> Any:
            if positional:
                example = ", ".join(f"{name}=..." for name in (*names, "out"))
                raise TypeError(f"operands must be given by name: ({example})")
            if arrays.on_device(out, *given.values()):
                from mobilegemm.runtime.opencl.elementwise import elementwise

                return elementwise(parsed, _in_order(names, given), out)
            operands = {
                name: checked_operand(name, x) for name, x in _in_order(names, given).items()
            }
            shape = broadcast_shape(
                operands | ({"out": out} if isinstance(out, np.ndarray) else {})
            )
            return arrays.into_output(run, list(operands.values()), out, np.float32, shape)

        library = type(self)._library()
        values = (_kernel(expression, library.tier), id(float))
        self.__call__ = library.bind("elementwise", general, None, values, keywords=names)

    def __repr__(self) -> str:
        return f"elementwise({self.expression!r})"


elementwise = Elementwise
