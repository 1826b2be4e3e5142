"""The library's layers, each as a case of ours and as a model for the other runtimes."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from benchmarks.models.runtimes import Trial
from benchmarks.models.trials import prepare
from benchmarks.peers import LiteTensor, litert_dense_file
from onnx import helper

from mobilegemm.layers.gru import GruForm
from mobilegemm.measure.cases.gemm import Linear
from mobilegemm.measure.cases.qgemm import QLinear
from mobilegemm.measure.cases.recurrent import Recurrent
from mobilegemm.measure.verifying.case import Case
from mobilegemm.recipes.model import ModelFile

Arrays = dict[str, Any]


def _trial(node: onnx.NodeProto, arrays: Arrays, lite: bytes = b"") -> Trial:
    """The inputs `x` and `h` and the output `y` give only their types. The rest are constants."""

    def port(name: str) -> onnx.ValueInfoProto:
        x = arrays.pop(name)
        return helper.make_tensor_value_info(
            name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape
        )

    ports = [port(name) for name in "xh" if name in arrays], [port("y")]
    constants = [onnx.numpy_helper.from_array(np.asarray(x), name) for name, x in arrays.items()]
    graph = helper.make_graph([node], "layer", *ports, constants)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, path := Path(folder, "layer.onnx"))
        if lite:
            path.with_suffix(".tflite").write_bytes(lite)
        return prepare(ModelFile(path))


def _weights(*shape: int) -> Any:
    return np.float32(np.random.default_rng(0).standard_normal(shape) / np.sqrt(shape[-1]))


def linear(m: int, n: int, k: int) -> tuple[Case, Trial]:
    """With a bias."""
    x, y = np.zeros((m, k), np.float32), np.zeros((m, n), np.float32)
    weight, bias = _weights(n, k), _weights(n)
    node = helper.make_node("Gemm", ["x", "w", "b"], ["y"], transB=1)
    lite = litert_dense_file(*map(LiteTensor, (x, weight, bias, y)))
    return Linear(m, n, k).case(), _trial(node, {"x": x, "y": y, "w": weight, "b": bias}, lite)


def qlinear(m: int, n: int, k: int) -> tuple[Case, Trial]:
    """int8 throughout, with symmetric weights and one scale."""
    rng, x, y = np.random.default_rng(0), np.zeros((m, k), np.int8), np.zeros((m, n), np.int8)
    weight = rng.integers(-127, 128, (n, k), np.int8)
    scale = np.float32(0.01 / np.sqrt(k))
    arrays = {"x": x, "x_scale": np.float32(1), "x_zero": np.int8(3), "w": weight.T}
    arrays |= {"w_scale": scale, "w_zero": np.int8(0)}
    arrays |= {"y_scale": np.float32(1), "y_zero": np.int8(-5)}
    node = helper.make_node("QLinearMatMul", list(arrays), ["y"])
    tensors = (LiteTensor(x, [1.0], [3]), LiteTensor(weight, [scale], [0]))
    lite = litert_dense_file(*tensors, None, LiteTensor(y, [1.0], [-5]))
    numbers = {"a_zero": 3, "c_zero": -5, "requant": "scale"}
    case = QLinear(m, n, k, a_type="int8", c_type="int8", **numbers).case()
    return case, _trial(node, arrays | {"y": y}, lite)


def gru(frames: int, batch: int, inputs: int, hidden: int) -> tuple[Case, Trial]:
    """From a state that is given, with the reset gate after the product, as in PyTorch."""
    arrays = {"x": _weights(frames, batch, inputs), "y": _weights(frames, 1, batch, hidden)}
    arrays |= {"w": _weights(1, 3 * hidden, inputs), "r": _weights(1, 3 * hidden, hidden)}
    arrays |= {"b": _weights(1, 6 * hidden), "h": _weights(1, batch, hidden)}
    names = ["x", "w", "r", "b", "", "h"]
    node = helper.make_node("GRU", names, ["y"], hidden_size=hidden, linear_before_reset=1)
    case = Recurrent(
        GruForm(inputs, hidden, reset_after=True), frames, batch, step=frames == 1
    ).case()
    return case, _trial(node, arrays)


def least_call() -> Trial:
    """A layer with next to no work, which shows what each runtime spends on a call from Python."""
    return linear(1, 1, 1)[1]
