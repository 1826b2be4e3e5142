"""The OpenCL back end from Python, on PoCL."""

import gc
import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from opencl_support import pocl  # noqa: F401
from support import assert_matches, cli, normal, python

import mobilegemm as mg
from mobilegemm.layers.gru import GruForm, GruWeights
from mobilegemm.layers.lstm import LstmForm, LstmWeights
from mobilegemm.reference import embedding, gemm, gru, lstm, qgemm

pytestmark = pytest.mark.usefixtures("pocl")


def device(values):
    return mg.asarray(values, backend="opencl")


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "int8", "int64", "bool"])
def test_a_tensor_keeps_its_values_and_slices_as_numpy_does(dtype):
    values = (normal(4, 5, 3, 2, 6, layout="spaced+reversed") * 9).astype(dtype)
    tensor = device(values)
    assert (tensor.shape, tensor.dtype, tensor.backend) == (values.shape, dtype, "opencl")
    for view in (
        lambda x: x,
        lambda x: x.T,
        lambda x: x[::-2, 1:, ::2, ::-1, 1::3],
        lambda x: x[1, None, ..., 2],
        lambda x: x[1, 2, 0, 1, 3],
        lambda x: x[2:2],
        lambda x: x.swapaxes(0, 2).reshape(6, -1)[1:],
    ):
        np.testing.assert_array_equal(view(tensor).numpy(), view(values), strict=True)


@pytest.mark.parametrize("backend", ["cpu", "opencl"])
def test_the_two_reference_expressions(backend):
    two, rest = mg.full((2, 3), 2.0, backend=backend), mg.full((2, 3), 5.5, backend=backend)
    total = mg.asarray(mg.elementwise("a + b")(a=two, b=rest)).numpy()
    np.testing.assert_array_equal(total, np.full((2, 3), 7.5, np.float32), strict=True)
    a, b, c = (normal(72, 53, 97, seed=seed) for seed in range(3))
    tensors = {name: mg.asarray(x, backend) for name, x in zip("abc", (a, b, c), strict=True)}
    np.testing.assert_array_equal(mg.asarray(mg.elementwise("a + b * c")(**tensors)), a + b * c)


def test_elementwise_broadcasts_takes_numbers_and_works_in_place():
    fused = mg.elementwise("max(tanh(a) * s, sigmoid(b) / 3, relu(a - 1)) - hard_sigmoid(b)")
    a, b = normal(3, 4, 2, 5, 7), normal(4, 1, 5, 1)
    a[0, 0, 0, 0, 0] = b[1, 0, 1] = np.nan
    x, expected = device(a), fused(a=a, b=b, s=0.25)
    np.testing.assert_allclose(fused(a=x, b=device(b), s=0.25).numpy(), expected, atol=1e-6)
    for out in (x, x[::-1, ::-1, ::-1, ::-1, ::-1]):
        x.copy_from(device(a))
        assert fused(a=x, b=device(b), s=0.25, out=out) is out
        np.testing.assert_allclose(out.numpy(), expected, atol=1e-6)


def test_an_expression_of_the_most_names():
    operands = {f"x{i}": normal(5, seed=i) for i in range(31)}
    fused = mg.elementwise(" + ".join(operands))
    result = fused(**{name: device(x) for name, x in operands.items()})
    np.testing.assert_array_equal(result.numpy(), fused(**operands))


@pytest.mark.parametrize(
    "a, b",
    [
        ((5, 7), (7, 6)),
        ((7,), (2, 7, 6)),
        ((3, 5, 7), (7,)),
        ((7,), (7,)),
        ((2, 1, 3, 1, 5, 7), (4, 1, 2, 7, 6)),
        ((0, 5, 7), (7, 6)),
        ((5, 0), (0, 6)),
    ],
)
def test_gemm_follows_matmul(a, b):
    a, b = normal(*a), normal(*b, seed=1)
    assert_matches(mg.gemm(device(a), device(b)).numpy(), gemm.gemm(a, b))


def test_gemm_writes_a_view_and_nothing_between_its_rows():
    a, b, c = normal(2, 3, 5, 16), normal(9, 6), normal(2, 3, 4, 11)
    whole = device(c)
    mg.gemm(device(a)[:, :, :3, :9], device(b), whole[:, :, 1:, 2:8], alpha=0.7, beta=-2)
    result = whole.numpy()
    inside = np.s_[:, :, 1:, 2:8]
    assert_matches(result[inside], gemm.gemm(a[:, :, :3, :9], b, c[inside], 0.7, -2))
    result[inside] = c[inside]
    np.testing.assert_array_equal(result, c)


def test_an_output_may_be_an_input():
    a = normal(9, 9)
    x = device(a)
    assert_matches(mg.gemm(x, x, out=x).numpy(), gemm.gemm(a, a))
    x = device(a)
    assert_matches(mg.Linear(a, backend="opencl")(x, out=x).numpy(), gemm.linear(a, a))


@pytest.mark.parametrize("precision", ["f32", "f16", "int8"])
def test_linear_propagates_nan_and_keeps_zeros(precision):
    weight, bias, x = normal(6, 9, layout="transposed"), normal(6), normal(2, 3, 9)
    x[0, 1, 2], x[1, 0] = np.nan, 0
    layer = mg.Linear(weight, bias, "relu", precision, "opencl")
    assert_matches(layer(device(x)).numpy(), qgemm.linear(x, weight, bias, "relu", precision))
    assert layer(device(x[0, 0])).shape == (6,)


def test_quantized_results_are_the_cpus():
    rng = np.random.default_rng(0)
    a, b = rng.integers(0, 256, (2, 5, 21), np.uint8), rng.integers(-128, 128, (21, 7), np.int8)
    zeros = np.arange(7) - 3
    scaled = mg.ScaleRequant(np.linspace(1e-3, 4e-3, 7), 5, np.int8)
    for requant in (None, scaled, mg.ShiftRequant(-9, 77, 13, np.uint8)):
        result = mg.qgemm(device(a), device(b), 130, zeros, requant)
        np.testing.assert_array_equal(
            result.numpy(), mg.qgemm(a, b, 130, zeros, requant), strict=True
        )
        cpu, gpu = (
            mg.QLinear(b.T, zeros, 130, 2, requant, backend) for backend in ("cpu", "opencl")
        )
        np.testing.assert_array_equal(gpu(device(a)).numpy(), cpu(a), strict=True)
    deep = mg.full((33026,), 255, "opencl", np.uint8)
    with pytest.raises(ValueError, match="K is 33026, so sums could overflow"):
        mg.qgemm(deep, deep)


def test_gru_sequences_and_steps():
    weights = GruWeights.random(GruForm(5, 7, layers=2), np.random.default_rng(0))
    layer, x, h0 = mg.GRU(weights, backend="opencl"), normal(4, 3, 5), normal(2, 3, 7)
    outputs, state = gru.gru(weights, x, h0, np.array([4, 0, 2]))
    y, h = layer(device(x.swapaxes(0, 1)), device(h0), lengths=[4, 0, 2], batch_first=True)
    assert_matches(y.numpy().swapaxes(0, 1), outputs)
    assert_matches(h.numpy(), state)

    outputs, state = gru.gru(weights, x, h0)
    h = device(h0)
    assert_matches(np.stack([layer.step(frame, h).numpy() for frame in device(x)]), outputs)
    assert_matches(h.numpy(), state)


@pytest.mark.parametrize("proj_size", [0, 3])
def test_lstm_sequences_and_steps(proj_size):
    weights = LstmWeights.random(LstmForm(5, 7, 2, proj_size=proj_size), np.random.default_rng(0))
    layer, x = mg.LSTM(weights, backend="opencl"), normal(4, 3, 5)
    h0, c0 = normal(2, 3, proj_size or 7), normal(2, 3, 7, seed=1)
    y, state = layer(device(x), state=(None, device(c0)), lengths=[4, 0, 2])
    for got, wanted in zip((y, *state), lstm.lstm(weights, x, (None, c0), [4, 0, 2]), strict=True):
        assert_matches(got.numpy(), wanted)

    state = device(h0), device(c0)
    y = device(np.stack([layer.step(frame, state).numpy() for frame in device(x)]))
    for got, wanted in zip((y, *state), lstm.lstm(weights, x, (h0, c0)), strict=True):
        assert_matches(got.numpy(), wanted)
    with pytest.raises(ValueError, match="out overlaps c"):
        layer.step(device(x[0]), state, state[1][0, :, : proj_size or 7])


def test_an_lstm_that_forgets_slowly_stays_accurate_over_ten_thousand_steps():
    weights, x = LstmWeights.random(LstmForm(8, 24), np.random.default_rng(0)), normal(10000, 1, 8)
    weights.cells[0].input_bias[48:72] += 9
    weights.cells[0].recurrent_weight[:] = 0  # random feedback would make it chaotic
    y, state = mg.LSTM(weights, backend="opencl")(device(x))
    for got, wanted in zip((y, *state), lstm.lstm(weights, x), strict=True):
        assert_matches(got.numpy(), wanted)


def test_a_gru_stays_accurate_over_ten_thousand_steps():
    weights, x = GruWeights.random(GruForm(8, 24), np.random.default_rng(0)), normal(10000, 1, 8)
    y, _ = mg.GRU(weights, backend="opencl")(device(x))
    assert_matches(y.numpy(), gru.gru(weights, x)[0])


def test_a_wide_int8_gru_keeps_its_accuracy():
    weights = GruWeights.random(GruForm(256, 256), np.random.default_rng(0))
    x = normal(50, 16, 256)
    y, _ = mg.GRU(weights, "int8", "opencl")(device(x))
    assert_matches(y.numpy(), gru.gru(weights, x, precision="int8")[0])


@pytest.mark.parametrize("precision", ["f32", "f16", "int8"])
def test_embedding(precision):
    weight, ids = normal(9, 2, 5), np.array([[8, 0, 3], [-1, 2, 2]])
    layer = mg.Embedding(weight, precision, "opencl", negative_ids=True)
    table = embedding.stored(weight, precision)
    out = mg.full((2, 4, 3, 6), 7, "opencl")[:, :3, :2, :5]
    assert_matches(layer(device(ids), out=out).numpy(), embedding.lookup(table, ids))
    assert_matches(layer(4).numpy(), embedding.lookup(table, np.array(4)))
    assert_matches(layer.bag(ids, mode="mean").numpy(), embedding.bag(table, ids, mode="mean"))
    starts = np.array([0, 2, 2])
    assert_matches(layer.bag(ids[0], starts).numpy(), embedding.bag(table, ids[0], starts))
    with pytest.raises(IndexError, match=r"ids\[1\] is 9"):
        layer([0, 9])


def test_an_embedding_copies_any_element_type():
    weight = np.array([[b"abc", b"de"], [b"f", b"ghi"]])
    result = mg.Embedding(weight, backend="opencl")([1, 1, 0])
    np.testing.assert_array_equal(result[:, ::-1].numpy(), weight[[1, 1, 0], ::-1])


@pytest.mark.parametrize(
    "call, error, message",
    [
        (lambda x, t: mg.gemm(t, x), TypeError, "b is a ndarray, but must be a tensor"),
        (lambda x, t: mg.gemm(x, x, out=t), TypeError, "a is a ndarray, but must be a tensor"),
        (lambda x, t: mg.gemm(t, t, out=x), TypeError, "out is a ndarray"),
        (lambda x, t: mg.gemm(t, t[:2]), ValueError, "3 columns must equal b's 2 rows"),
        (lambda x, t: mg.gemm(t, t, t[1:]), ValueError, r"out has shape \(2, 3\)"),
        (lambda x, t: mg.gemm(t, device(x.astype("f8"))), TypeError, "b is float64"),
        (lambda x, t: mg.Linear(x)(t), TypeError, "fetch it with .numpy"),
        (lambda x, t: mg.Linear(x, backend="opencl")(x), TypeError, "mg.asarray"),
        (lambda x, t: mg.Linear(x, backend="gpu"), ValueError, "'cpu', 'opencl'"),
        (lambda x, t: mg.elementwise("a + b")(a=x, b=t), TypeError, "a is a ndarray"),
        (lambda x, t: device(x.astype(">f4")), TypeError, "byte order"),
        (lambda x, t: t[[0, 1]], TypeError, "only integers, slices"),
        (lambda x, t: x * t, TypeError, "Tensor"),
        (lambda x, t: pickle.dumps(t), TypeError, "fetch it with .numpy"),
        (lambda x, t: mg.full((1 << 20, 1 << 20), 0, "opencl"), MemoryError, "largest allocation"),
        (lambda x, t: mg.full((2, -1), 0, "opencl"), ValueError, "negative"),
    ],
)
def test_a_wrong_call_is_explained(call, error, message):
    x = normal(3, 3)
    with pytest.raises(error, match=message):
        call(x, device(x))


def test_threads_share_the_device():
    def multiply(seed):
        a, b = normal(7, 5, seed=seed), normal(7, 6, seed=seed)
        for _ in range(20):
            assert_matches(mg.gemm(device(a).T, device(b)).numpy(), gemm.gemm(a.T, b))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(multiply, range(4)))


def test_ten_thousand_tensors_and_layers_leak_nothing():
    """Each cycle touches 16 KB of the device's memory, which for PoCL is the process's."""
    values = normal(32, 64)

    def resident_after(cycles):
        for _ in range(cycles):
            mg.Linear(values, backend="opencl"), device(values)
        gc.collect()
        return int(Path("/proc/self/statm").read_text().split()[1]) * 4096

    before = resident_after(500)
    assert resident_after(10000) - before < 2 << 20


def test_a_built_library_has_its_own_device(tmp_path):
    cli("build", "--target", "host", "--opencl", "-o", tmp_path)
    library, a = mg.load(tmp_path), normal(5, 7)
    x = library.asarray(a, backend="opencl")
    assert_matches(library.Linear(a, backend="opencl")(x).numpy(), gemm.linear(a, a))
    with pytest.raises(ValueError, match="made by another library"):
        mg.gemm(x, device(a.T))


def test_a_child_is_refused_after_a_fork_and_unfinished_work_ends_cleanly():
    code = """
import os, mobilegemm as mg
x = mg.full((5, 7), 2, "opencl")
if not os.fork():
    try:
        x.numpy()
    except RuntimeError as error:
        print(error)
else:
    os.wait()
    mg.gemm(x, x.T)
"""
    assert python(code) == "an OpenCL device cannot be used after fork()\n"


def test_the_cpu_pays_nothing_for_opencl():
    code = """
import sys, numpy as np, mobilegemm as mg
mg.Linear(np.ones((2, 2)))(mg.gemm(mg.full((2, 2), 1), mg.asarray(np.ones((2, 2), "f"))))
print([name for name in sys.modules if "opencl" in name])
print(hasattr(mg.Linear._library().native, "mg_cl_gemm"))
"""
    python(code)  # A cold start loads the generator.
    assert python(code) == "[]\nFalse\n"
