"""Writing small ONNX files."""

import numpy as np
import onnx
from onnx import helper, numpy_helper
from support import normal

from mobilegemm.recipes.model import ModelFile


class Sketch:
    """A graph in the making. Its values go by name, and an array stands for a new weight."""

    def __init__(self, opset=21):
        self.opset, self.nodes, self.inputs, self.weights, self.states = opset, [], {}, {}, {}

    def input(self, name, example):
        self.inputs[name] = np.asarray(example)
        return name

    def weight(self, value):
        name = f"w{len(self.weights)}"
        array = np.asarray(value)
        from_python = array.dtype == np.float64 and not isinstance(value, np.ndarray)
        self.weights[name] = array.astype(np.float32) if from_python else array
        return name

    def add(self, operator, *inputs, to_=1, name=None, domain="", **parameters):
        """Each parameter becomes an attribute or an input, as the opset has it.

        `to_` is the count of outputs, or their names.
        """
        inputs = list(inputs)
        if not domain and onnx.defs.has(operator, self.opset):
            schema = onnx.defs.get_schema(operator, self.opset)
            for place, formal in enumerate(schema.inputs):
                if formal.name in parameters:
                    inputs += [""] * (place + 1 - len(inputs))
                    inputs[place] = parameters.pop(formal.name)
        names = [x if isinstance(x, str) else self.weight(x) for x in inputs]
        if isinstance(to_, int):
            to_ = [f"v{len(self.nodes)}_{n}" for n in range(to_)]
        outputs = [to_] if isinstance(to_, str) else to_
        self.nodes.append(
            helper.make_node(operator, names, outputs, name, domain=domain, **parameters)
        )
        return outputs[0] if len(outputs) == 1 else outputs

    def model(self, outputs=None, sizes=None):
        """By default the outputs are the values that no node reads. `sizes` overrides shapes."""
        read = {name for node in self.nodes for name in node.input} - {*self.states.values()}
        unread = [name for node in self.nodes for name in node.output if name and name not in read]
        return model_of(
            self.nodes, self.inputs, outputs or unread, self.weights, self.opset, sizes or {}
        )

    def save(self, path, outputs=None, sizes=None, **options):
        onnx.save(self.model(outputs, sizes), path, **options)
        return ModelFile(path, states=self.states)


def model_of(nodes, inputs, outputs, weights, opset, sizes):
    declared = [
        helper.make_tensor_value_info(
            name, helper.np_dtype_to_tensor_dtype(x.dtype), sizes.get(name, x.shape)
        )
        for name, x in inputs.items()
    ]
    stored = [numpy_helper.from_array(x, name) for name, x in weights.items()]
    results = list(map(helper.make_empty_tensor_value_info, outputs))
    graph = helper.make_graph(nodes, "test", declared, results, stored)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)


def dense_model(path, weight=None, **options):
    """y = x @ weight, in a node named fc."""
    g, weight = Sketch(), normal(12, 5) if weight is None else weight
    g.add("MatMul", g.input("x", normal(1, len(weight))), weight, to_="y", name="fc")
    return g.save(path, **options).path


def gru_weights(inputs, hidden, directions=1):
    shapes = [(3 * hidden, inputs), (3 * hidden, hidden), (6 * hidden,)]
    return [normal(directions, *shape, seed=n) * np.float32(0.2) for n, shape in enumerate(shapes)]


def one_gru(path):
    """One frame of a GRU, from 40 values `x` to 64 values `y`. Its state `h` comes from `h_out`."""
    g = Sketch()
    cell = (
        g.input("x", normal(1, 1, 40)),
        *gru_weights(40, 64),
        "",
        g.input("h", normal(1, 1, 64)),
    )
    g.add("GRU", *cell, to_=["", "h_out"], name="gru", hidden_size=64, linear_before_reset=1)
    g.add("Sigmoid", "h_out", to_="y", name="mask")
    g.states = {"h": "h_out"}
    return g.save(path)


def tagger(path):
    """Takes two ids and a frame to five scores and the best one's place. It has two states."""
    g = Sketch()
    ids, x = g.input("ids", np.zeros(2, np.int64)), g.input("x", normal(1, 1, 6))
    h, calls = g.input("h", normal(1, 1, 20)), g.input("calls", np.zeros(1, np.int64))
    words = g.add("Gather", normal(30, 2), ids, name="words")
    frame = g.add("Concat", x, g.add("Reshape", words, [1, 1, 4]), axis=2)
    cell = (frame, *gru_weights(10, 20), "", h)
    g.add("GRU", *cell, to_=["", "h_out"], name="gru", hidden_size=20, linear_before_reset=1)
    logits = g.add("MatMul", g.add("Transpose", "h_out", perm=[1, 0, 2]), normal(20, 5), name="fc")
    g.add("Softmax", logits, to_="scores", name="softmax")
    g.add("ArgMax", logits, to_="best", axis=2)
    g.add("Add", calls, [1], to_="calls_out")
    g.states = {"h": "h_out", "calls": "calls_out"}
    return g.save(path, ["scores", "best", *g.states.values()])


TAGGER_STATES = ("--state", "h=h_out", "--state", "calls=calls_out")
