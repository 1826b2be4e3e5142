"""Elementwise expressions in float32."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mobilegemm.layers.expression import Input, Node, Number
from mobilegemm.reference.activations import activate

_OPERATORS: dict[str, np.ufunc] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "min": np.minimum,
    "max": np.maximum,
    "negate": np.negative,
}


def evaluate(node: Node, inputs: Sequence[NDArray[Any]]) -> NDArray[np.float32]:
    """Each operation's result is rounded to float32."""
    if isinstance(node, Input):
        return np.asarray(inputs[node.position], np.float32)
    if isinstance(node, Number):
        return np.asarray(float.fromhex(node.hexadecimal), np.float32)
    operands = [evaluate(operand, inputs) for operand in node.operands]
    with np.errstate(all="ignore"):
        if node.operator in _OPERATORS:
            return np.asarray(_OPERATORS[node.operator](*operands))
        return np.asarray(activate(operands[0].astype(np.float64), node.operator), np.float32)
