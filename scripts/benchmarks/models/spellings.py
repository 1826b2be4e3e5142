"""One GRU's weights in an ONNX GRU node, and spelled out in the ways that exporters do."""

import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper


class Size(NamedTuple):
    inputs: int
    units: int
    steps: int


class _Writer:
    """The gates are in ONNX's order: update, reset, candidate."""

    def __init__(self, size: Size) -> None:
        rng, rows = np.random.default_rng(0), 3 * size.units
        shapes = [(rows, size.inputs), (rows, size.units), (rows,), (rows,)]
        self.weights = [rng.standard_normal(x, np.float32) / 10 for x in shapes]
        self.size, self.nodes, self.stored, self.count = size, [], {}, 0

    def add(self, operator: str, *inputs: Any, outputs: int = 1, **attributes: Any) -> Any:
        """An array stands for a weight, which is stored once."""

        def name(x: Any) -> str:
            if isinstance(x, str):
                return x
            return self.stored.setdefault((x.shape, x.tobytes()), (f"w{len(self.stored)}", x))[0]

        made, self.count = [f"v{self.count}_{n}" for n in range(outputs)], self.count + 1
        self.nodes.append(helper.make_node(operator, list(map(name, inputs)), made, **attributes))
        return made[0] if outputs == 1 else made

    def _mixed(self, z: str, h: str, new: str) -> str:
        rest = self.add("Sub", np.ones((), np.float32), z)
        return self.add("Add", self.add("Mul", z, h), self.add("Mul", rest, new))

    def keras_cell(self, x: str, h: str) -> str:
        """The reset comes after the product."""
        w, r, w_bias, r_bias = self.weights
        sums = (self.add("Gemm", v, m.T, c) for v, m, c in ((x, w, w_bias), (h, r, r_bias)))
        (xz, xr, xc), (hz, hr, hc) = (self.add("Split", v, outputs=3, axis=1) for v in sums)
        z, reset = (self.add("Sigmoid", self.add("Add", *pair)) for pair in ((xz, hz), (xr, hr)))
        return self._mixed(z, h, self.add("Tanh", self.add("Add", xc, self.add("Mul", reset, hc))))

    def joined_cell(self, x: str, h: str) -> str:
        """TensorFlow 1's, which multiplies the frame and the state as one vector."""
        w, r, w_bias, r_bias = self.weights

        def sums(state: str, rows: slice) -> str:
            joined = self.add("Concat", x, state, axis=1)
            return self.add("Gemm", joined, np.c_[w, r][rows].T, (w_bias + r_bias)[rows])

        gates = self.add("Sigmoid", sums(h, slice(2 * self.size.units)))
        z, reset = self.add("Split", gates, outputs=2, axis=1)
        new = sums(self.add("Mul", reset, h), slice(2 * self.size.units, None))
        return self._mixed(z, h, self.add("Tanh", new))

    def node(self, reset_after: bool) -> str:
        w, r, *biases = (x[None] for x in self.weights)
        options = {"hidden_size": self.size.units, "linear_before_reset": reset_after}
        y = self.add("GRU", "x", w, r, np.concatenate(biases, 1), **options)
        return self.add("Squeeze", y, np.array([1]))

    def _body(self, inputs: dict[str, Any], *outputs: str) -> onnx.GraphProto:
        results = [helper.make_empty_tensor_value_info(self.add("Identity", x)) for x in outputs]
        given = [helper.make_tensor_value_info(name, *kind) for name, kind in inputs.items()]
        nodes, self.nodes = self.nodes, []
        return helper.make_graph(nodes, "body", given, results)

    @property
    def _start(self) -> Any:
        return np.zeros((1, self.size.units), np.float32)

    def scan(self, cell: Callable[[str, str], str]) -> str:
        h = cell("frame", "h")
        body = self._body(dict.fromkeys(["h", "frame"], (1, None)), h, h)
        return self.add("Scan", self._start, "x", outputs=2, body=body, num_scan_inputs=1)[1]

    def loop(self, cell: Callable[[str, str], str]) -> str:
        h = cell(self.add("Gather", "x", "t"), "h")
        body = self._body({"t": (7, ()), "on": (9, ()), "h": (1, None)}, "on", h, h)
        return self.add("Loop", np.array(self.size.steps), "", self._start, outputs=2, body=body)[1]

    def unrolled(self, cell: Callable[[str, str], str]) -> str:
        states = [self._start]
        for step in range(self.size.steps):
            states.append(cell(self.add("Gather", "x", np.array(step)), states[-1]))
        return self.add(
            "Concat", *(self.add("Unsqueeze", h, np.array([0])) for h in states[1:]), axis=0
        )

    def save(self, path: Path, output: str) -> Path:
        given = helper.make_tensor_value_info("x", 1, (self.size.steps, 1, self.size.inputs))
        stored = [numpy_helper.from_array(x, name) for name, x in self.stored.values()]
        result = helper.make_empty_tensor_value_info(output)
        graph = helper.make_graph(self.nodes, "gru", [given], [result], stored)
        onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), path)
        return path


class _Cells(torch.nn.Module):
    def __init__(self, size: Size) -> None:
        super().__init__()
        self.cell = torch.nn.GRUCell(size.inputs, size.units)
        for parameter, weights in zip(self.cell.parameters(), _Writer(size).weights, strict=True):
            z, r, new = np.split(weights, 3)
            parameter.data = torch.tensor(np.concatenate([r, z, new]))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        states = [None]
        for frame in x.unbind():
            states.append(self.cell(frame, states[-1]))
        return torch.stack(states[1:])


def spellings(folder: Path, size: Size) -> Iterator[tuple[str, Path, Path]]:
    """Each one's title and file, and the file of the GRU node that computes the same."""

    def written(name: str, write: Callable[[_Writer], str]) -> Path:
        writer = _Writer(size)
        return writer.save(folder / f"{name}.onnx", write(writer))

    after = written("after", lambda w: w.node(reset_after=True))
    before = written("before", lambda w: w.node(reset_after=False))
    yield "Keras's, in a Loop", written("loop", lambda w: w.loop(w.keras_cell)), after
    yield "Keras's, unrolled", written("unrolled", lambda w: w.unrolled(w.keras_cell)), after
    yield "TensorFlow 1's, in a Scan", written("scan", lambda w: w.scan(w.joined_cell)), before
    with warnings.catch_warnings(action="ignore"):
        example = torch.zeros(size.steps, 1, size.inputs)
        torch.onnx.export(_Cells(size), (example,), folder / "cells.onnx", dynamo=False)
    yield "nn.GRUCell, unrolled", folder / "cells.onnx", after
