"""Each constructor against the framework that it reads."""

import importlib
import itertools
import json
from functools import partial
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from support import ROOT, normal
from torch.nn.utils import parametrizations, prune, spectral_norm, weight_norm

import mobilegemm as mg


def assert_close(actual, expected):
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize(
    "layers, bidirectional, bias", list(itertools.product((1, 3), (False, True), (False, True)))
)
@torch.no_grad()
def test_pytorch(layers, bidirectional, bias):
    torch.manual_seed(0)
    module = torch.nn.GRU(7, 19, layers, bias, batch_first=True, bidirectional=bidirectional)
    gru, rnn = mg.GRU.from_torch(module.state_dict()), torch.nn.utils.rnn
    x, h0, lengths = normal(4, 11, 7), normal(layers * (1 + bidirectional), 4, 19), [3, 11, 1, 7]
    y, h = module(torch.tensor(x))
    for actual, expected in zip(gru(x, batch_first=True), (y, h), strict=True):
        assert_close(actual, expected.numpy())
    packed, h = module(
        rnn.pack_padded_sequence(torch.tensor(x), lengths, True, False), torch.tensor(h0)
    )
    y, _ = rnn.pad_packed_sequence(packed, batch_first=True)
    for actual, expected in zip(gru(x, h0, torch.tensor(lengths), True), (y, h), strict=True):
        assert_close(actual, expected.numpy())


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize(
    "layers, bidirectional, bias, proj_size",
    list(itertools.product((1, 3), (False, True), (False, True), (0, 5))),
)
@torch.no_grad()
def test_pytorch_lstm(layers, bidirectional, bias, proj_size):
    torch.manual_seed(0)
    module = torch.nn.LSTM(7, 19, layers, bias, True, 0, bidirectional, proj_size)
    lstm, rnn = mg.LSTM.from_torch(module.state_dict()), torch.nn.utils.rnn
    x, lengths, cells = normal(4, 11, 7), [3, 11, 1, 7], layers * (1 + bidirectional)
    state = normal(cells, 4, proj_size or 19), normal(cells, 4, 19, seed=1)
    packed = rnn.pack_padded_sequence(torch.tensor(x), lengths, True, False)
    packed, final = module(packed, tuple(map(torch.tensor, state)))
    y, ours = lstm(x, state, lengths, True)
    wanted = (rnn.pad_packed_sequence(packed, batch_first=True)[0], *final)
    for actual, expected in zip((y, *ours), wanted, strict=True):
        assert_close(actual, expected.numpy())


@torch.no_grad()
def test_pytorch_lstm_cell():
    cell, x, state = torch.nn.LSTMCell(5, 6), normal(2, 5), (normal(1, 2, 6), normal(1, 2, 6) * 2)
    prune.l1_unstructured(cell, "bias_hh", 0.5)
    wanted = cell(torch.tensor(x), tuple(torch.tensor(part[0]) for part in state))
    mg.LSTM.from_torch(cell.state_dict()).step(x, state)
    for actual, expected in zip(state, wanted, strict=True):
        assert_close(actual[0], expected.numpy())
    with pytest.raises(ValueError, match=r"has shape \(18, 6\), but the LSTM's has shape \(4H, H"):
        mg.LSTM.from_torch(torch.nn.GRU(5, 6).state_dict())


def test_pytorch_modules_inside_a_model():
    model = torch.nn.ModuleDict(
        {
            "cell": torch.nn.GRUCell(5, 6),
            "memory": torch.nn.LSTM(5, 6),
            "out": torch.nn.Linear(6, 2),
        }
    )
    x, h = normal(2, 5), normal(1, 2, 6)
    expected = model["cell"](torch.tensor(x), torch.tensor(h[0])).detach().numpy()
    gru = mg.GRU.from_torch(dict(model.named_parameters()), prefix="cell")
    assert_close(gru.step(x, h), expected)
    with pytest.raises(ValueError, match=r"must pick one of .* 'cell\.', 'memory\.'"):
        mg.GRU.from_torch(model.state_dict())
    with pytest.raises(
        ValueError, match=r"memory\.weight_hh_l0 has shape \(24, 6\), but the GRU's"
    ):
        mg.GRU.from_torch(model.state_dict(), prefix="memory")
    with pytest.raises(TypeError, match=r"such as module\.state_dict\(\)"):
        mg.GRU.from_torch(model["cell"])
    with pytest.raises(ValueError, match="has no GRU weights"):
        mg.GRU.from_torch(model["out"].state_dict())
    incomplete = torch.nn.GRU(2, 3, 2).state_dict()
    del incomplete["bias_hh_l1"]
    with pytest.raises(ValueError, match="lacks 'bias_hh_l1'"):
        mg.GRU.from_torch(incomplete)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(
    "bias, change",
    [
        *((False, partial(weight_norm, name="weight_hh_l1", dim=dim)) for dim in (0, 1, None)),
        (False, lambda m: [weight_norm(m, f"weight_{side}_l1") for side in ("ih", "hh")]),
        (True, lambda m: [prune.l1_unstructured(m, n, 0.5) for n in dict(m.named_parameters())]),
        (True, lambda m: m.half()),
        (True, lambda m: m.bfloat16()),
    ],
)
@torch.no_grad()
def test_pytorch_weights_in_other_forms(bias, change):
    torch.manual_seed(0)
    module, x = torch.nn.GRU(4, 6, 2, bias), normal(5, 2, 4)
    change(module)
    for parameter in module.parameters():
        parameter.mul_(1 + torch.rand_like(parameter))
    layer = mg.GRU.from_torch(module.state_dict())
    assert_close(layer(x)[0], module.float()(torch.tensor(x))[0].numpy())


@pytest.mark.parametrize(
    "change, message",
    [
        (partial(parametrizations.weight_norm, name="weight_hh_l1"), "_l1 is parametrized"),
        (partial(spectral_norm, name="weight_ih_l1"), "_l1 is computed from 'weight_ih_l1_orig'"),
        (lambda m: m.register_buffer("gain", torch.ones(6)), "'gain', which is no weight"),
        (lambda m: m.register_buffer("weight_hr_l0", torch.ones(6)), "'weight_hr_l0', which"),
    ],
)
def test_no_pytorch_weight_is_ignored(change, message):
    module = torch.nn.GRU(4, 6, 2, bias=False)
    change(module)
    with pytest.raises(ValueError, match=message):
        mg.GRU.from_torch(module.state_dict())


def run_node(operator, inputs, hidden_size=None, layout=0, **attributes):
    """The outputs by name, in ONNX's layout."""
    weights = {name: inputs[name] for name in "WRBP" if name in inputs}
    layer = getattr(mg, operator).from_onnx(**weights, **attributes)
    h0, c0 = (
        part.swapaxes(0, 1) if layout and part is not None else part
        for part in (inputs.get("initial_h"), inputs.get("initial_c"))
    )
    state = h0 if operator == "GRU" else (h0, c0)
    y, state = layer(inputs["X"], state, inputs.get("sequence_lens"), batch_first=layout)
    y = y.reshape(*y.shape[:2], layer.directions, layer.hidden)
    finals = zip(["Y_h", "Y_c"], [state] if operator == "GRU" else state, strict=False)
    outputs = {name: part.swapaxes(0, 1) if layout else part for name, part in finals}
    return {"Y": y if layout else y.swapaxes(1, 2), **outputs}


def compare_with_onnxruntime(operator, direction, attributes):
    count, is_lstm = 1 + (direction == "bidirectional"), operator == "LSTM"
    attributes, rows = attributes | {"direction": direction}, (3 + is_lstm) * 21
    if "activations" in attributes:
        attributes["activations"] = attributes["activations"][: (2 + is_lstm) * count]
    every = {
        "X": normal(9, 4, 7),
        "W": normal(count, rows, 7) / 5,
        "R": normal(count, rows, 21) / 8,
        "B": normal(count, 2 * rows) / 5,
        "sequence_lens": np.array([9, 1, 4, 8], np.int32),
        "initial_h": normal(count, 4, 21) / 2,
    }
    if is_lstm:
        every |= {"initial_c": normal(count, 4, 21, seed=1), "P": normal(count, 63) / 2}
    for inputs in (every, {name: every[name] for name in "XWR"}):
        helper, names = onnx.helper, ["Y", "Y_h", "Y_c"][: 2 + is_lstm]
        node = helper.make_node(operator, list(inputs), names, hidden_size=21, **attributes)
        described = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in inputs.items()
        ]
        outputs = [helper.make_empty_tensor_value_info(name) for name in names]
        graph = helper.make_graph([node], "cell", described, outputs)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 14)], ir_version=10)
        session = onnxruntime.InferenceSession(model.SerializeToString())
        actual = run_node(operator, inputs, **attributes)
        for name, expected in zip(names, session.run(names, inputs), strict=True):
            assert_close(actual[name], expected)


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize("linear_before_reset", [0, 1])
@pytest.mark.parametrize(
    "attributes",
    [
        {},
        {"clip": 0.4},
        {"activations": ["HardSigmoid", "Relu", "Sigmoid", "Tanh"]},
        {"activations": ["Tanh", "Sigmoid", "Relu", "Tanh"], "clip": 0.8},
        {
            "activations": ["HardSigmoid", "Affine", "Sigmoid", "HardSigmoid"],
            "activation_alpha": [0.3, 1.0, 0.1],
            "activation_beta": [0.4, 0.0, 0.6],
        },
    ],
    ids=lambda attributes: "-".join([*attributes, *attributes.get("activations", "")[:2]]),
)
def test_onnxruntime(direction, linear_before_reset, attributes):
    compare_with_onnxruntime(
        "GRU", direction, attributes | {"linear_before_reset": linear_before_reset}
    )


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(
    "attributes",
    [
        {},
        {"clip": 0.4},
        {"input_forget": 1},
        {"activations": ["Tanh", "Sigmoid", "Relu", "Sigmoid", "Relu", "Sigmoid"], "clip": 0.8},
        {
            "activations": ["HardSigmoid", "Tanh", "Affine", "Sigmoid", "HardSigmoid", "Tanh"],
            "activation_alpha": [0.3, 1.0, 0.1],
            "activation_beta": [0.4, 0.0, 0.6],
        },
    ],
    ids=lambda attributes: "-".join(attributes),
)
def test_onnxruntime_lstm(direction, attributes):
    compare_with_onnxruntime("LSTM", direction, attributes)


@pytest.mark.parametrize("operator", ["gru", "lstm"])
def test_onnx_node_tests(operator):
    cases = importlib.import_module("onnx.backend.test.case.node")
    importlib.import_module(f"onnx.backend.test.case.node.{operator}")
    found = [case for case in cases._NodeTestCases if case.name.startswith(f"test_{operator}")]
    assert len(found) >= 4
    for case in found:
        (node,) = case.model.graph.node
        attributes = {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}
        for inputs, outputs in case.data_sets:
            named = dict(zip(filter(None, node.input), inputs, strict=True))
            actual = run_node(node.op_type, named, **attributes)
            for name, expected in zip(filter(None, node.output), outputs, strict=True):
                assert_close(actual[name], expected)


def recorded(name):
    """Inputs, and the outputs that the real framework gave for them."""
    path = ROOT / "tests" / "data" / f"{name}.json"

    def arrays(fields):
        return {
            key: np.float32(value) if key != "runs" and isinstance(value, list) else value
            for key, value in fields.items()
        }

    data = json.loads(path.read_text(), object_hook=arrays)
    return [SimpleNamespace(**data | run) for run in data["runs"]]


@pytest.mark.parametrize("run", recorded("gru_keras"), ids=lambda run: str(run.options))
def test_keras(run):
    gru = mg.GRU.from_keras(run.kernel, run.recurrent_kernel, run.bias, **run.options)
    assert_close(gru(run.x, run.h0[None], batch_first=True)[0], run.y)


@pytest.mark.parametrize("run", recorded("lstm_keras"), ids=lambda run: str(run.options))
def test_keras_lstm(run):
    lstm = mg.LSTM.from_keras(run.kernel, run.recurrent_kernel, run.bias, **run.options)
    y, (_, c) = lstm(run.x, (run.h0[None], run.c0[None]), batch_first=True)
    assert_close(y, run.y)
    assert_close(c[0], run.c)


@pytest.mark.parametrize("run", recorded("gru_paddle"), ids=lambda run: str(run.options))
def test_paddle(run):
    gru = mg.GRU.from_paddle(run.weight, run.bias, **run.options)
    assert_close(gru(run.x, run.h0[None])[0], run.y)
    # The two blocks follow each other in the declared order, whatever the array's strides.
    gru = mg.GRU.from_paddle(
        np.asfortranarray(run.weight), run.bias, **run.options, is_reverse=True
    )
    assert_close(gru(run.x[::-1], run.h0[None])[0], run.y[::-1])


W, R = normal(1, 12, 3), normal(1, 12, 4)


@pytest.mark.parametrize(
    "make, message",
    [
        (lambda: mg.GRU.from_onnx(W, R, activations=["Sigmoid", "Softsign"]), "is 'Softsign'"),
        (lambda: mg.GRU.from_onnx(W, R, activations=["Tanh"]), "two for each direction"),
        (
            lambda: mg.GRU.from_onnx(W, R, activations=["Tanh", "Affine"], activation_alpha=[2]),
            r"Affine has alpha and beta \(2.0, 0.0\)",
        ),
        (lambda: mg.GRU.from_onnx(W, R, direction="both"), "direction is 'both'"),
        (lambda: mg.GRU.from_onnx(W, R, direction="bidirectional"), r"shape \(2, 3H, H\)"),
        (lambda: mg.GRU.from_onnx(W, R, normal(1, 12)), r"B has shape \(1, 12\).*\(1, 24\)"),
        (lambda: mg.GRU.from_onnx(W, R, clip=0), "clip is 0"),
        (lambda: mg.GRU.from_onnx(W, R, clip=np.nan), "clip is nan"),
        (lambda: mg.GRU.from_onnx(W, R, precision="int4"), "precision is 'int4'"),
        (lambda: mg.GRU.from_onnx(W.astype(np.int32), R), "W is int32"),
        (lambda: mg.GRU.from_keras(W[0].T, R[0].T, normal(12)), "with reset_after=True, bias has"),
        (lambda: mg.GRU.from_keras(W[0].T, R[0]), r"recurrent_kernel has shape \(12, 4\)"),
        (lambda: mg.GRU.from_keras(W[0].T, R[0].T, activation="gelu"), "activation is 'gelu'"),
        (lambda: mg.GRU.from_paddle(R[0].T, origin_mode="no"), "origin_mode is 'no'"),
        (lambda: mg.GRU(W), "GRU.from_torch"),
        (lambda: mg.LSTM(W), "LSTM.from_torch"),
        (lambda: mg.LSTM.from_onnx(W, R), r"LSTM's has shape \(1, 4H, H\)"),
        (lambda: mg.LSTM.from_onnx(W, R[..., :3], P=normal(1, 12)), r"P has .*\(1, 9\)"),
        (lambda: mg.LSTM.from_onnx(W, R[..., :3], activations=["Tanh"] * 2), "three for each"),
        (lambda: mg.LSTM.from_onnx(W, R[..., :3], input_forget=2), "input_forget is 2"),
        (lambda: mg.LSTM.from_keras(W[0].T, W[0].T, normal(2, 12)), "bias has shape"),
    ],
)
def test_what_is_unsupported_is_refused_by_name(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()
