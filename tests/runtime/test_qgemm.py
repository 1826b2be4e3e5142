"""mg.qgemm, mg.QLinear and the requantizations."""

import importlib
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes
from support import ROOT, in_layout, layouts, run

import mobilegemm as mg
from mobilegemm.hardware.target import host_target
from mobilegemm.measure.cases.qgemm import DEEPEST
from mobilegemm.recipes.recipe import Recipe
from mobilegemm.reference import qgemm as reference
from mobilegemm.toolchain.build import build

LOW, HIGH = -(2**31), 2**31 - 1
OUTPUTS = ["uint8", "int8", "int16", "int32"]
sizes, zeros = st.integers(0, 70), st.integers(-400, 400)
byte_types, output_types = st.sampled_from(["uint8", "int8"]), st.sampled_from(OUTPUTS)
batches = mutually_broadcastable_shapes(num_shapes=2, max_dims=3, min_side=0, max_side=3)
int32s = st.integers(LOW, HIGH) | st.sampled_from([LOW, HIGH, -1, 0, 1])
requants = (
    st.none()
    | st.builds(mg.ShiftRequant, zeros, st.integers(-999, 999), st.integers(8, 24), output_types)
    | st.builds(mg.ScaleRequant, st.floats(-0.125, 0.125, width=32), zeros, output_types)
)


def uniform(dtype, *shape, layout="dense", seed=0):
    limits = np.iinfo(dtype)
    values = np.random.default_rng([seed, *shape]).integers(limits.min, limits.max + 1, shape)
    return in_layout(values.astype(dtype), layout, 85)


def assert_same(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)


def assert_fills(call, expected, layout):
    """Both a new result and a given view, whose gaps must stay as they are."""
    assert_same(call(None), expected)
    out = uniform(expected.dtype, *expected.shape, layout=layout)
    assert call(out) is out
    assert_same(out, expected)
    out[...] = 85
    assert (out.base == 85).all()


@settings(max_examples=300)
@given(
    st.tuples(sizes, sizes, sizes),
    batches,
    st.tuples(layouts, layouts, layouts),
    st.tuples(byte_types, byte_types),
    zeros,
    zeros | st.none(),
    requants,
)
def test_qgemm_on_any_views(shape, batch, layout, types, a_zero, b_zero, requant):
    m, n, k = shape
    a = uniform(types[0], *batch.input_shapes[0], m, k, layout=layout[0])
    b = uniform(types[1], *batch.input_shapes[1], k, n, layout=layout[1], seed=1)
    if b_zero is None:
        b_zero = uniform("int8", n).astype(["int32", "int8", "int64"][m % 3])
    expected = reference.requantized(reference.sums(a, b, a_zero, b_zero), requant)
    assert_fills(lambda out: mg.qgemm(a, b, a_zero, b_zero, requant, out), expected, layout[2])


@settings(max_examples=200)
@given(
    st.lists(st.integers(0, 9), max_size=3),
    st.tuples(st.integers(0, 150), sizes),
    st.tuples(layouts, layouts, layouts),
    byte_types,
    zeros,
    st.booleans(),
    requants,
)
def test_qlinear_takes_either_type_in_any_view(rows, shape, layout, kind, zero, own, requant):
    n, k = shape
    weight, bias = uniform(kind, n, k, layout=layout[0]), uniform("int16", n, layout="spaced")
    w_zero = uniform(kind, n) if own else 5
    if own and isinstance(requant, mg.ScaleRequant):
        requant = mg.ScaleRequant(np.linspace(1e-4, 1e-2, n), requant.zero_point, requant.dtype)
    layer = mg.QLinear(weight, bias, zero, w_zero, requant)
    for a_type in ("uint8", "int8"):
        a = uniform(a_type, *rows, k, layout=layout[1], seed=1)
        expected = reference.requantized(reference.sums(a, weight.T, zero, w_zero, bias), requant)
        assert_fills(lambda out, a=a: layer(a, out=out), expected, layout[2])


def test_known_results():
    def product(a, a_type, b, b_type, *zero_points):
        return mg.qgemm(np.array(a, a_type), np.array(b, b_type), *zero_points).tolist()

    assert product([255, 255], "uint8", [127, 127], "int8") == 64770
    assert product([-128, -128], "int8", [-128, -128], "int8") == 32768
    assert product([11], "uint8", [0], "uint8", 12, -1) == -1
    a, b = np.arange(1, 7).reshape(2, 3), np.arange(7, 19).reshape(3, 4)
    assert product(a, "uint8", b, "uint8") == [[74, 80, 86, 92], [173, 188, 203, 218]]


def requantize(sums, requant):
    """Any int32 can be a sum, as the bias of a layer with no inputs."""
    layer = mg.QLinear(np.empty((len(sums), 0), np.int8), sums, requant=requant)
    return layer(np.empty(0, np.int8)).tolist()


def test_ties():
    sums = [-5, -3, -1, 1, 3, 5]
    assert requantize(sums, mg.ShiftRequant(0, 1, 1, "int8")) == [-2, -1, 0, 1, 2, 3]
    assert requantize(sums, mg.ScaleRequant(0.5, 1, "int8")) == [-1, -1, 1, 1, 3, 3]


@settings(max_examples=400)
@given(st.lists(int32s, min_size=1), int32s, int32s, st.integers(0, 62), output_types)
def test_shifting_never_overflows(sums, offset, multiplier, shift, dtype):
    limits, half = np.iinfo(dtype), 2 ** (shift - 1) if shift else 0
    exact = [((value + offset) * multiplier + half) >> shift for value in sums]
    assert requantize(sums, mg.ShiftRequant(offset, multiplier, shift, dtype)) == [
        min(max(value, limits.min), limits.max) for value in exact
    ]


def test_the_one_shift_that_reaches_two_to_the_63():
    assert requantize([LOW, HIGH], mg.ShiftRequant(LOW, LOW, 0, "int32")) == [HIGH, HIGH]


@settings(max_examples=400)
@given(
    st.lists(int32s, min_size=1),
    st.floats(width=32, allow_nan=False, allow_infinity=False) | st.floats(-2, 2, width=32),
    int32s,
    output_types,
)
def test_scaling_saturates(sums, scale, zero_point, dtype):
    requant = mg.ScaleRequant(scale, zero_point, dtype)
    assert requantize(sums, requant) == reference.requantized(np.array(sums), requant).tolist()


@pytest.mark.parametrize("types, k", DEEPEST.items())
def test_the_deepest_product_is_exact_and_one_more_is_refused(types, k):
    extremes = [255 if kind == "uint8" else -128 for kind in types]
    a, weight = (np.full((2, k + 1), x, kind) for x, kind in zip(extremes, types, strict=True))
    expected = [[extremes[0] * extremes[1] * k] * 2] * 2
    assert mg.qgemm(a[:, :k], weight[:, :k].T).tolist() == expected
    assert mg.QLinear(weight[:, :k], a_dtype=a.dtype)(a[:, :k]).tolist() == expected
    out = np.full((2, 2), 9, np.int32)
    with pytest.raises(ValueError, match=f"K is {k + 1}, so sums could overflow"):
        mg.qgemm(a, weight.T, out=out)
    with pytest.raises(ValueError, match=f"K is {k + 1}, so sums could overflow"):
        mg.QLinear(weight, a_dtype=a.dtype)
    assert (out == 9).all()


def test_bias_and_zero_points_count_towards_overflow():
    weight, room = np.full((2, 1), 255, np.uint8), HIGH - 255 * 255
    assert mg.QLinear(weight, [0, room])(weight[0]).tolist() == [255 * 255, HIGH]
    for fields in ({"bias": [0, room + 1]}, {"a_zero": LOW}, {"w_zero": [0, HIGH]}):
        with pytest.raises(ValueError, match="could overflow"):
            mg.QLinear(weight, **fields)
    with pytest.raises(ValueError, match="give it as a_dtype"):
        mg.QLinear(np.zeros((1, 65794), np.int8))


@pytest.mark.parametrize("operator", ["MatMulInteger", "QLinearMatMul"])
def test_onnx_node_tests(operator):
    registry = importlib.import_module("onnx.backend.test.case.node")
    importlib.import_module(f"{registry.__name__}.{operator.lower()}")
    cases = [c for c in registry._NodeTestCases if c.model.graph.node[0].op_type == operator]
    assert cases
    for inputs, (expected,) in (data for case in cases for data in case.data_sets):
        if operator == "MatMulInteger":
            (a, b, a_zero, b_zero), requant = inputs, None
        else:
            a, a_scale, a_zero, b, b_scale, b_zero, y_scale, y_zero = inputs
            scale = np.float32(a_scale) * np.float32(b_scale) / np.float32(y_scale)
            requant = mg.ScaleRequant(scale, y_zero.item(), y_zero.dtype)
        assert_same(mg.qgemm(a, b, a_zero, b_zero, requant), expected)
        if b.ndim == 2:
            assert_same(mg.QLinear(b.T, None, a_zero, b_zero, requant)(a), expected)


def test_threads_change_nothing():
    a, b = uniform("uint8", 131, 900), uniform("int8", 900, 301)
    requant = mg.ScaleRequant(np.linspace(1e-5, 1e-3, 301), 7, "uint8")
    expected = reference.requantized(reference.sums(a, b, 128, np.arange(301) % 5), requant)
    mg.set_num_threads(3)
    try:
        assert_same(mg.qgemm(a, b, 128, np.arange(301) % 5, requant), expected)
        assert_same(mg.QLinear(b.T, None, 128, np.arange(301) % 5, requant)(a), expected)
    finally:
        mg.set_num_threads(1)


def test_an_output_may_overlap_an_input():
    a, requant = uniform("int8", 60, 60), mg.ScaleRequant(1e-3, 0, "int8")
    expected = reference.requantized(reference.sums(a, a), requant)
    assert_same(mg.qgemm(a, a, requant=requant, out=a), expected)
    out = uniform("int8", 60, 60).astype(np.int32)
    expected = reference.sums(a, a, 0, out[0]).astype(np.int32)
    assert_same(mg.qgemm(a, a, 0, out[0], out=out), expected)


def test_a_layer_keeps_its_own_copies():
    weight, a = uniform("int8", 5, 9), uniform("uint8", 9)
    bias, w_zero, scale = np.arange(5, dtype=np.int32), np.arange(5, dtype=np.int32), np.ones(5)
    requant = pickle.loads(pickle.dumps(mg.ScaleRequant(scale, 0, "int32")))
    layer = mg.QLinear(weight, bias, 0, w_zero, requant)
    expected = reference.sums(a, weight.T, 0, w_zero, bias).astype(np.int32)
    for array in (weight, bias, w_zero, scale):
        array[...] = 0
    assert_same(layer(a), expected)


A, B = uniform("uint8", 2, 3), uniform("int8", 3, 4)


@pytest.mark.parametrize(
    "call, error, message",
    [
        (lambda: mg.qgemm(A.astype("int16"), B), TypeError, "a is int16, but must be uint8 or"),
        (lambda: mg.qgemm(A, B.astype(bool)), TypeError, "b is bool"),
        (lambda: mg.qgemm(A, B.T), ValueError, "3 columns must equal b's 4 rows"),
        (lambda: mg.qgemm(A, B, 1.0), TypeError, "a_zero is a float"),
        (lambda: mg.qgemm(A, B, None), TypeError, "a_zero is a NoneType"),
        (lambda: mg.qgemm(A, B, 2**32), ValueError, "a_zero is 4294967296"),
        (lambda: mg.qgemm(A, B, 0, 2**70), ValueError, "b_zero is"),
        (lambda: mg.qgemm(A, B, 0, [1, 2]), ValueError, r"b_zero has shape \(2,\).*\(4,\)"),
        (lambda: mg.qgemm(A, B, 0, np.ones(4)), TypeError, "b_zero is float64"),
        (lambda: mg.qgemm(A, B, requant=0.5), TypeError, "requant is a float"),
        (lambda: mg.qgemm(A, B, 0, 0, mg.ScaleRequant([1, 2], 0, "i1")), ValueError, "2 scales"),
        (lambda: mg.qgemm(A, B, out=np.empty((2, 4), "u1")), TypeError, "out is uint8"),
        (lambda: mg.ShiftRequant(0, 1, 63, "uint8"), ValueError, "shift is 63"),
        (lambda: mg.ShiftRequant(0, 2**31, 1, "uint8"), ValueError, "multiplier is"),
        (lambda: mg.ShiftRequant(0, 1, 1, np.float32), TypeError, "dtype is"),
        (lambda: mg.ShiftRequant(0, 1, 1, "nonsense"), TypeError, "dtype is 'nonsense'"),
        (lambda: mg.ScaleRequant([1, np.nan], 0, "uint8"), ValueError, "scale holds nan"),
        (lambda: mg.ScaleRequant(1e300, 0, "uint8"), ValueError, "finite as a float32"),
        (lambda: mg.ScaleRequant([[1.0]], 0, "uint8"), ValueError, "scale has shape"),
        (lambda: mg.QLinear(B[0]), ValueError, "weight has shape"),
        (lambda: mg.QLinear(B, np.zeros(3)), TypeError, "bias is float64"),
        (lambda: mg.QLinear(B, [0, 0, 2**31]), ValueError, "bias is 2147483648"),
        (lambda: mg.QLinear(B)(A), ValueError, r"a has shape \(2, 3\).*4\)"),
        (lambda: mg.QLinear(B.T, a_dtype="int8")(A), TypeError, "a is uint8, but must be int8"),
    ],
)
def test_refusals(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_the_c_api(need, tmp_path):
    built = build(Recipe(host_target()))
    (tmp_path / "mobilegemm.h").write_text(built.sources.files["mobilegemm.h"])
    flags = ["-std=c99", "-Wall", "-Wextra", "-Werror", "-pedantic", "-I.", "-o", "app"]
    run(need("gcc"), *flags, ROOT / "tests/c/quantized.c", built.shared_library(), cwd=tmp_path)
    assert run(tmp_path / "app", env={"LD_LIBRARY_PATH": built.shared_library().parent}) == ""
