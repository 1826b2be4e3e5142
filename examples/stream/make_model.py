"""Writes an ONNX model with random weights, to stand in for a trained one.

It is one frame of a GRU: `x` and the state `h` go in, and `y` and the next state `h_out` come out.
"""

import sys

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

INPUTS, HIDDEN = 40, 64


def frame(name: str, size: int) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, 1, size])


rng = np.random.default_rng(0)
shapes = {"W": (1, 3 * HIDDEN, INPUTS), "R": (1, 3 * HIDDEN, HIDDEN), "B": (1, 6 * HIDDEN)}
cell = {"hidden_size": HIDDEN, "linear_before_reset": 1}
graph = helper.make_graph(
    [
        helper.make_node("GRU", ["x", *shapes, "", "h"], ["", "h_out"], "gru", **cell),
        helper.make_node("Sigmoid", ["h_out"], ["y"], "mask"),
    ],
    "denoise",
    [frame("x", INPUTS), frame("h", HIDDEN)],
    [frame("y", HIDDEN), frame("h_out", HIDDEN)],
    [
        numpy_helper.from_array(rng.uniform(-0.125, 0.125, shape).astype(np.float32), name)
        for name, shape in shapes.items()
    ],
)
onnx.save(
    helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 17)]), sys.argv[1]
)
