"""Going between a tensor's stored integers and the real numbers that they stand for."""

import math
from typing import Any

import numpy as np

from mobilegemm.compiler.builder import Builder
from mobilegemm.compiler.expression import Expr
from mobilegemm.compiler.frontends.tflite.file import Steps, TensorSpec
from mobilegemm.compiler.frontends.tflite.node import Complex, Lowering, Node
from mobilegemm.compiler.operators import quantized
from mobilegemm.compiler.operators.elementwise import clamp, tanh
from mobilegemm.compiler.tensor import Value

BOUNDS = {
    "NONE": (-math.inf, math.inf),
    "RELU": (0, math.inf),
    "RELU_N1_TO_1": (-1, 1),
    "RELU6": (0, 6),
    "RELU_0_TO_1": (0, 1),
}


def activation(name: str, x: Expr) -> Expr:
    return tanh(x) if name == "TANH" else clamp(x, *BOUNDS[name])


def real(b: Builder, x: Any, spec: TensorSpec | None) -> Any:
    return quantized.dequantize(b, x, *spec.steps) if spec and spec.steps else x


def stored(b: Builder, x: Any, spec: TensorSpec) -> Any:
    if not spec.steps or x.dtype.kind != "f":
        return x
    return quantized.requantize(b, x, 1 / spec.steps.scale, spec.steps.zero, spec.dtype)


def activated(b: Builder, node: Node, y: Any) -> Any:
    name = node.activation
    return y if name == "NONE" else b.map(lambda v: activation(name, v), y)


def integer_bounds(node: Node, steps: Steps) -> tuple[int, int]:
    """Of a quantized result, after the fused activation."""
    held = np.iinfo(node.results[0].dtype)
    ends = np.array(BOUNDS[node.activation], np.float32) / steps.scale
    low, high = np.clip(np.trunc(ends + np.copysign(0.5, ends)) + steps.zero, held.min, held.max)
    return int(low), int(high)


def clamped(b: Builder, node: Node, y: Value, steps: Steps) -> Value:
    """The fused activation, on integers."""
    low, high = integer_bounds(node, steps)
    return y if node.activation == "NONE" else b.map(lambda v: clamp(v, low, high), y)


def _listed(results: Any) -> list[Any]:
    return list(results) if type(results) is tuple else [results]


def lowered(b: Builder, lowering: Lowering, node: Node) -> list[Any]:
    """The node's outputs as the file stores them, and then its variables' new values."""
    if lowering.takes == "reals":
        reals = [real(b, *pair) for pair in zip(node.inputs, node.sources, strict=True)]
        results = _listed(lowering.run(b, node, *reals))
        return [stored(b, activated(b, node, y), spec) for y, spec in zip(results, node.results)]  # noqa: B905
    if lowering.takes == "stored" or not any(isinstance(x, Complex) for x in node.inputs):
        return _listed(lowering.run(b, node, *node.inputs))
    sides = ([x[n] if isinstance(x, Complex) else x for x in node.inputs] for n in (0, 1))
    halves = [_listed(lowering.run(b, node, *side)) for side in sides]
    return list(map(Complex, *halves))
