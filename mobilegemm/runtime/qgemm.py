"""Quantized GEMM and quantized dense layers."""

from collections.abc import Callable
from typing import Any

from numpy.typing import ArrayLike, DTypeLike

from mobilegemm.layers.requant import Requant, integer, integer_type, type_constant
from mobilegemm.layers.requant import ScaleRequant as ScaleRequant
from mobilegemm.layers.requant import ShiftRequant as ShiftRequant
from mobilegemm.runtime import arrays
from mobilegemm.runtime.function import shim_function
from mobilegemm.runtime.layer import Layer, wants_opencl
from mobilegemm.runtime.library import Handle
from mobilegemm.runtime.native import filled, host_api, struct
from mobilegemm.runtime.qgemm_rules import (
    BYTES,
    column_values,
    explaining_overflow,
    output_type,
    zero_points,
)
from mobilegemm.user_input.arguments import checked_input, require_shape


def _general_qgemm(
    run: Callable[..., Any],
    a: object,
    b: object,
    a_zero: object = 0,
    b_zero: object = 0,
    requant: object = None,
    out: object = None,
) -> Any:
    """Returns `(a - a_zero) @ (b - b_zero)` exactly, for uint8 or int8 arrays.

    It follows the rules of `np.matmul`. `b_zero` may have one value for each column. The result is
    int32, or what `requant` makes of that. A call whose sums could overflow is refused.
    """
    if arrays.on_device(a, b, out):
        from mobilegemm.runtime.opencl import products

        return products.qgemm(a, b, a_zero, b_zero, requant, out)
    a, b = checked_input("a", a, *BYTES), checked_input("b", b, *BYTES)
    shape, n = arrays.matmul_shape(a, b), b.shape[-1] if b.ndim > 1 else 1
    rest = (integer("a_zero", a_zero), zero_points("b_zero", b_zero, n), requant)
    dtype = output_type(requant, n)
    with explaining_overflow(a.shape[-1], f"{a.dtype} times {b.dtype} and these zero points"):
        return arrays.into_output(lambda a, b, c: run(a, b, *rest, c), (a, b), out, dtype, shape)


qgemm = shim_function("qgemm", _general_qgemm)


class QLinear(Layer):
    """`layer(a, out=None)` is `(a - a_zero) @ (weight - w_zero).T + bias`, for `a` of (..., K).

    `weight` is (N, K) and `bias` is (N,) integers. `w_zero` may have one value for each output. The
    result is int32, or what `requant` makes of that. `a` may be uint8 or int8, and a layer whose
    sums could overflow with either is refused, unless `a_dtype` limits it to one.
    """

    def __init__(
        self,
        weight: ArrayLike,
        bias: ArrayLike | None = None,
        a_zero: int = 0,
        w_zero: ArrayLike = 0,
        requant: Requant | None = None,
        backend: str = "cpu",
        a_dtype: DTypeLike | None = None,
    ) -> None:
        opencl = wants_opencl(backend)
        weight = checked_input("weight", weight, *BYTES)
        require_shape("weight", weight, "N", "K")
        self.outputs, self.inputs = outputs, inputs = weight.shape
        accepted = BYTES if a_dtype is None else (integer_type("a_dtype", a_dtype, BYTES).name,)
        either = host_api().value("MG_TYPE_ANY_BYTE")
        zeros, dtype = zero_points("w_zero", w_zero, outputs), output_type(requant, outputs)
        fields = {
            "a_type": either if a_dtype is None else type_constant(a_dtype),
            "b_type": type_constant(weight.dtype),
            "a_zero": integer("a_zero", a_zero),
            "b_zero" if isinstance(zeros, int) else "b_zeros": zeros,
            "bias": None if bias is None else column_values("bias", bias, outputs),
            "requant": requant.fields() if requant else {},
        }
        weights = struct("mg_qlinear_weights")(
            outputs,
            inputs,
            weight.ctypes.data,
            *weight.strides,
            filled("mg_quantization", fields),
        )

        def qlinear(run: Callable[..., Any], a: object, out: object = None) -> Any:
            a = checked_input("a", a, *accepted)
            shape = arrays.layer_shape("a", a, inputs, outputs)
            return arrays.into_output(run, (a,), out, dtype, shape)

        given = f"{' or '.join(accepted)} times {weight.dtype}, these zero points and this bias"
        hint = "; if `a` has only one type, give it as a_dtype" * (a_dtype is None)
        with explaining_overflow(inputs, given + hint):
            if opencl:
                from mobilegemm.runtime.opencl import products

                self.__call__ = products.qlinear(type(self)._library, weights, accepted, dtype)
                return
            library = type(self)._library()
            handle = Handle(library, "mg_qlinear", weights, library.context)
        values = (inputs, outputs, type_constant(dtype))
        self.__call__ = library.bind("qlinear", qlinear, handle, values)

    def __repr__(self) -> str:
        return f"QLinear(inputs={self.inputs}, outputs={self.outputs})"
