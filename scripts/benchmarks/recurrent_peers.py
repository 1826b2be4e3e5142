"""One forward GRU or LSTM layer in each other runtime. Given a state, each runs a frame from it."""

import warnings
from collections.abc import Sequence
from typing import Any

import ncnn
import numpy as np
import torch
from onnx.helper import make_node

from benchmarks import peers
from benchmarks.harness import Contender
from mobilegemm.frameworks.conventions import reordered
from mobilegemm.layers.gru import GruForm
from mobilegemm.layers.precisions import narrowed
from mobilegemm.layers.recurrent import Floats, Form, Weights

torch.set_num_threads(1)
torch.set_grad_enabled(False)
_NCNN_INT8 = (0x000D4B38).to_bytes(4, "little")
_TORCH_GATES = {"gru": (1, 0, 2), "lstm": (0, 2, 3, 1)}
_NCNN_GATES = {"gru": (1, 0, 2), "lstm": (0, 2, 1, 3)}
"""Where each of a peer's gates is among ours."""


def onnx_runtime(
    weights: Weights[Form], x: Floats, state: Sequence[Floats] = (), int8: bool = False
) -> Contender:
    """Only its LSTM comes in int8."""
    form, (cell,) = weights.form, weights.cells
    bias = np.concatenate([cell.input_bias, cell.recurrent_bias])
    constants: dict[str, Any] = {
        "W": np.array([cell.input_weight]),
        "R": cell.recurrent_weight[None],
        "B": bias[None],
    }
    operator, attributes = form.kind.upper(), dict[str, Any](hidden_size=form.hidden)
    if isinstance(form, GruForm):
        attributes["linear_before_reset"] = int(form.reset_after)
    initial = {f"{name}0": part.copy() for name, part in zip(form.states, state, strict=False)}
    names = ["x", *constants, *[""] * bool(state), *initial]
    if int8:
        operator, attributes["domain"] = "DynamicQuantizeLSTM", "com.microsoft"
        names += [""] * (8 - len(names))
        for name in "WR":
            values, scales = narrowed(constants[name][0], "int8")
            constants[name] = np.ascontiguousarray(values.T[None])
            constants[f"{name}_scale"] = np.array([scales])
            constants[f"{name}_zero"] = np.zeros((1, len(values)), np.int8)
            names += [f"{name}_scale", f"{name}_zero"]
    if state:
        outputs = dict(zip(form.states, initial.values(), strict=True))
    else:
        outputs = {"y": np.empty((len(x), 1, x.shape[1], form.hidden), np.float32)}
    node = make_node(operator, names, [*[""] * bool(state), *outputs], **attributes)
    return peers.onnx_runtime([node], {"x": x, **initial}, constants, outputs)


def pytorch(
    weights: Weights[Form], x: Floats, state: Sequence[Floats] = (), int8: bool = False
) -> Contender:
    """Calls the operator itself, which saves the module's Python."""
    form, (cell,) = weights.form, weights.cells
    parts: Any = (cell.input_weight, cell.recurrent_weight, cell.input_bias, cell.recurrent_bias)
    tensors = [torch.from_numpy(reordered(part, _TORCH_GATES[form.kind])) for part in parts]
    inputs = torch.from_numpy(x)
    if state:
        frame, rows = inputs[0], [torch.from_numpy(part[0]) for part in state]
        if form.kind == "gru":
            return Contender(lambda: torch.gru_cell(frame, rows[0], *tensors))
        return Contender(lambda: torch.lstm_cell(frame, rows, *tensors)[0])
    zeros = [torch.zeros(1, x.shape[1], form.hidden) for _ in form.states]
    initial = zeros[0] if form.kind == "gru" else zeros
    operator, parameters = getattr(torch, form.kind), tensors
    if int8:
        module = getattr(torch.nn, form.kind.upper())(form.inputs, form.hidden)
        module.load_state_dict(dict(zip(module.state_dict(), tensors, strict=True)))
        with warnings.catch_warnings(action="ignore"):
            (quantized,) = torch.ao.quantization.quantize_dynamic(torch.nn.Sequential(module))
        operator = getattr(torch, f"quantized_{form.kind}")
        parameters = [m.param for m in quantized._all_weight_values]
    options = {"dtype": torch.qint8, "use_dynamic": True} if int8 and form.kind == "lstm" else {}
    flags = (True, 1, 0.0, False, False, False)
    return Contender(lambda: operator(inputs, initial, parameters, *flags, **options)[0])


def _ncnn_weights(weights: Weights[Form], int8: bool) -> bytes:
    (cell,), order = weights.cells, _NCNN_GATES[weights.form.kind]
    assert cell.input_weight is not None
    if weights.form.kind == "gru":
        (wz, wr, wc), (rz, rr, rc) = np.split(cell.input_bias, 3), np.split(cell.recurrent_bias, 3)
        biases = np.concatenate([wr + rr, wz + rz, wc, rc])
    else:
        biases = reordered(cell.input_bias + cell.recurrent_bias, order)
    bias = peers.NCNN_FLOAT32 + biases.tobytes()
    matrices = [reordered(cell.input_weight, order), reordered(cell.recurrent_weight, order)]
    if not int8:
        return bias.join(peers.NCNN_FLOAT32 + matrix.tobytes() for matrix in matrices)
    scales = [127 / np.abs(matrix).max(axis=1, keepdims=True) for matrix in matrices]
    values = (np.rint(m * s).astype(np.int8) for m, s in zip(matrices, scales, strict=True))
    padded = (_NCNN_INT8 + v.tobytes() + bytes(-v.size % 4) for v in values)
    return bias.join(padded) + b"".join(scale.tobytes() for scale in scales)


def ncnn_layer(
    weights: Weights[Form], x: Floats, state: Sequence[Floats] = (), int8: bool = False
) -> Contender:
    """ncnn has no batch axis, so it runs one sequence at a time."""
    form = weights.form
    parameters = f"0={form.hidden} 1={form.gates * form.hidden * form.inputs} 2=0 8={2 * int8}"
    kept = list(form.states)[: len(state)]
    names, count = ["x", *(f"{name}0" for name in kept)], 1 + len(kept)
    graph = f"{count + 1} {2 * count}\n" + "".join(f"Input {x} 0 1 {x}\n" for x in names)
    graph += f"{form.kind.upper()} cell {count} {count} {' '.join([*names, 'y', *kept])} "
    net = peers.ncnn_net(f"{graph}{parameters}\n", _ncnn_weights(weights, int8))

    def mat(array: Floats) -> Any:
        dense = np.ascontiguousarray(array)
        return ncnn.Mat(dense).clone()

    sequences = [
        [(name, mat(array[:, row])) for name, array in zip(names, (x, *state), strict=True)]
        for row in range(x.shape[1])
    ]

    def run() -> list[Any]:
        results = []
        for inputs in sequences:
            extractor = net.create_extractor()
            for name, value in inputs:
                extractor.input(name, value)
            results.append(extractor.extract("h" if state else "y")[1])
        return results

    return Contender(run, lambda: np.stack([np.array(result) for result in run()], axis=1))
