"""Float GEMM and dense layers."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, SupportsFloat

import numpy as np
from numpy.typing import ArrayLike

from mobilegemm.layers.precisions import LAYER_PRECISIONS, MOST_INT8_INPUTS, require_halves
from mobilegemm.runtime import arrays
from mobilegemm.runtime.function import shim_function
from mobilegemm.runtime.layer import ACTIVATIONS, Layer, constant, wants_opencl
from mobilegemm.runtime.library import Handle
from mobilegemm.runtime.native import struct


def _real(name: str, value: object) -> float:
    """Takes what the shim takes, so that a scale is valid whatever the operands are."""
    if isinstance(value, SupportsFloat) and not isinstance(value, np.complexfloating):
        with suppress(TypeError, OverflowError):
            return float(value)
    raise TypeError(f"{name} is a {type(value).__name__}, but must be a real number")


def _general_gemm(
    run: Callable[..., Any],
    a: object,
    b: object,
    out: object = None,
    alpha: object = 1.0,
    beta: object = 0.0,
) -> Any:
    """Returns `alpha * a @ b + beta * out` for float32 arrays, by the rules of `np.matmul`.

    Any views will do, and batch axes broadcast. With `beta=0`, `out` is never read.
    """
    alpha, beta = _real("alpha", alpha), _real("beta", beta)
    if beta and out is None:
        raise ValueError(f"beta is {beta}, so out must hold the matrix that it scales")
    if arrays.on_device(a, b, out):
        from mobilegemm.runtime.opencl import products

        return products.gemm(a, b, out, alpha, beta)
    a = arrays.checked_input("a", a, np.float32)
    b = arrays.checked_input("b", b, np.float32)
    shape = arrays.matmul_shape(a, b)
    return arrays.into_output(lambda *xs: run(*xs, alpha, beta), (a, b), out, np.float32, shape)


gemm = shim_function("gemm", _general_gemm)


def _require_storable(weight: arrays.Array, precision: str) -> None:
    if precision == "int8" and weight.shape[1] > MOST_INT8_INPUTS:
        raise ValueError(
            f"weight has {weight.shape[1]} inputs, "
            f"but precision 'int8' sums at most {MOST_INT8_INPUTS}"
        )
    if precision.startswith("f16"):
        require_halves("weight", weight)


class Linear(Layer):
    """`layer(x, out=None)` is `activation(x @ weight.T + bias)`, for float32 `x` of (..., K).

    `weight` is (N, K) and `bias` is (N,). Both are copied, and the weights are packed once.
    `precision` "f16" stores them as half floats. "int8" stores bytes with one scale for each
    output, and quantizes each row of `x` as it comes. "f16-compute" is "f16" with half
    arithmetic, on the ARM CPUs that have it.
    """

    def __init__(
        self,
        weight: ArrayLike,
        bias: ArrayLike | None = None,
        activation: str | None = None,
        precision: str = "f32",
        backend: str = "cpu",
    ) -> None:
        opencl = wants_opencl(backend)
        weight = arrays.float_weights("weight", weight, "N", "K")
        self.outputs, self.inputs = outputs, inputs = weight.shape
        if bias is not None:
            bias = np.ascontiguousarray(arrays.float_weights("bias", bias, outputs))
        weights = struct("mg_linear_weights")(
            outputs,
            inputs,
            weight.ctypes.data,
            *arrays.element_strides(weight),
            None if bias is None else bias.ctypes.data,
            constant("activation", "identity" if activation is None else activation, ACTIVATIONS),
            constant("precision", precision, LAYER_PRECISIONS),
        )
        _require_storable(weight, precision)
        if opencl:
            from mobilegemm.runtime.opencl import products

            self.__call__ = products.linear(type(self)._library, weights)
            return

        def linear(run: Callable[..., Any], x: object, out: object = None) -> Any:
            x = arrays.checked_input("x", x, np.float32)
            shape = arrays.layer_shape("x", x, inputs, outputs)
            return arrays.into_output(run, (x,), out, np.float32, shape)

        library = type(self)._library()
        handle = Handle(library, "mg_linear", weights, library.context)
        self.__call__ = library.bind("linear", linear, handle, (inputs, outputs))

    def __repr__(self) -> str:
        return f"Linear(inputs={self.inputs}, outputs={self.outputs})"
