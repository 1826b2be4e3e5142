"""mg.GRU against the reference, and what it refuses."""

import ctypes
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.stride_tricks import as_strided
from support import ROOT, assert_matches, bytes_left_by, cli, layouts, normal, run, runs_no_python

import mobilegemm as mg
from mobilegemm.layers.gru import GruForm, GruWeights
from mobilegemm.layers.recurrent import DIRECTIONS, Activation, Activations, Cell
from mobilegemm.layers.recurrent_fields import weight_fields
from mobilegemm.reference import gru as reference
from mobilegemm.reference.activations import activate
from mobilegemm.runtime.library import Handle, default_library
from mobilegemm.runtime.native import filled

PRECISIONS = ["f32", "f16", "int8"]


def random_weights(*sizes, **fields):
    return GruWeights.random(GruForm(*sizes, **fields), np.random.default_rng(0))


def assert_both_match(actual, expected):
    for values, wanted in zip(actual, expected, strict=True):
        assert_matches(values, wanted)


forms = st.builds(
    GruForm,
    inputs=st.integers(0, 20),
    hidden=st.integers(0, 80),
    layers=st.integers(1, 3),
    direction=st.sampled_from(DIRECTIONS),
    reset_after=st.booleans(),
    update_takes_candidate=st.booleans(),
    clip=st.sampled_from([None, 0.7]),
)


@given(forms, st.integers(0, 12), st.integers(0, 9), st.booleans(), st.data())
def test_any_form_on_any_views(form, frames, batch, batch_first, data):
    weights = GruWeights.random(form, np.random.default_rng(0))
    sizes = (batch, frames) if batch_first else (frames, batch)
    x = normal(*sizes, form.inputs, layout=data.draw(layouts))
    h0 = data.draw(
        st.none() | layouts.map(lambda one: normal(form.cells, batch, form.hidden, layout=one))
    )
    out = data.draw(st.none() | layouts.map(lambda one: normal(*sizes, form.outputs, layout=one)))
    lengths = data.draw(
        st.none() | st.lists(st.integers(0, frames), min_size=batch, max_size=batch)
    )
    y, h = mg.GRU(weights)(x, h0, lengths, batch_first, out)
    assert out is None or y is out
    if batch_first:
        x, y = x.swapaxes(0, 1), y.swapaxes(0, 1)
    assert_both_match((y, h), reference.gru(weights, x, h0, lengths))


@pytest.mark.parametrize("reset_after", [True, False])
@pytest.mark.parametrize("precision", PRECISIONS)
def test_steps_equal_one_call(precision, reset_after):
    gru = mg.GRU(random_weights(9, 75, layers=2, reset_after=reset_after), precision)
    x, h = normal(20, 3, 9, layout="spaced"), normal(2, 3, 75, layout="transposed+padded")
    y, final = gru(x, h)
    tolerance = 2e-3 if precision == "int8" else 1e-6
    np.testing.assert_allclose([gru.step(frame, h) for frame in x], y, atol=tolerance, rtol=0)
    np.testing.assert_allclose(h, final, atol=tolerance, rtol=0)


@pytest.mark.parametrize("reset_after", [True, False])
def test_ten_thousand_steps_stay_accurate(reset_after):
    weights, x = random_weights(16, 32, reset_after=reset_after), normal(10_000, 1, 16)
    assert_both_match(mg.GRU(weights)(x), reference.gru(weights, x))


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("hidden", [65, 128, 201])
def test_one_long_sequence_of_a_wide_layer(precision, hidden):
    """Here each frame does a part of the next one's work."""
    weights = random_weights(9, hidden, layers=2, direction="bidirectional")
    x, h0 = normal(203, 1, 9), normal(4, 1, hidden) / 2
    expected = reference.gru(weights, x, h0, [200], precision)
    assert_both_match(mg.GRU(weights, precision)(x, h0, [200]), expected)


@pytest.mark.parametrize("gate, name", [(0, "sigmoid"), (2, "tanh")])
def test_the_activations_are_accurate_everywhere(gate, name):
    """The first frame's output is z where h is 1 and c is 0, or c where z is 0."""
    far = np.geomspace(1e-30, 3e38, 2000)
    values = np.concatenate([np.linspace(-20, 20, 100_001), far, -far]).astype(np.float32)
    x = np.zeros((1, len(values), 3), np.float32)
    x[0, :, 0], x[0, :, gate] = -100, values
    gru = mg.GRU.from_paddle(np.zeros((1, 3)), origin_mode=True)
    y, _ = gru(x, np.full((1, len(values), 1), gate == 0, np.float32))
    expected = activate(values.astype(np.float64), name)
    np.testing.assert_allclose(y.ravel(), expected, atol=4e-7, rtol=0)
    if name == "tanh":
        np.testing.assert_allclose(y.ravel(), expected, atol=1e-34, rtol=1e-5)


@pytest.mark.parametrize("far", [100, 3.4e38, np.inf])
def test_the_activations_reach_their_limits_exactly(far):
    """The inputs are the sums of z, r and c. A closed gate holds back even the largest float."""

    def first_output(z, c, gate="sigmoid", candidate="identity"):
        gru = mg.GRU.from_paddle(np.zeros((1, 3)), None, False, candidate, gate)
        return gru(np.float32([[[z, 0, c]]]))[0].item()

    assert first_output(-far, 3e38) == first_output(-far, 3e38, "hard_sigmoid") == 0
    assert (
        first_output(far, 3, "tanh") == first_output(far, 3) == -first_output(-far, 3, "tanh") == 3
    )
    for name, low in (("sigmoid", 0), ("tanh", -1), ("hard_sigmoid", 0)):
        assert [first_output(far, c, candidate=name) for c in (-far, far)] == [low, 1]
    assert first_output(far, -far, candidate="relu") == 0


def test_a_saturated_update_gate_keeps_the_state():
    weights = random_weights(4, 12)
    weights.cells[0].input_bias[:12] = 100
    h0 = normal(1, 2, 12)
    assert np.array_equal(mg.GRU(weights)(normal(5000, 2, 4), h0)[1], h0)


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("shape", [(100, 1, 24, 24), (33, 4, 8, 8), (50, 64, 256, 256)])
def test_each_precision_is_within_its_error(precision, shape):
    weights, x = random_weights(*shape[2:]), normal(*shape[:3])
    expected = reference.gru(weights, x, precision=precision)
    assert expected[0].tolerance == {"f32": 1e-5, "f16": 2e-3, "int8": 0.016}[precision]
    assert_both_match(mg.GRU(weights, precision)(x), expected)


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("sizes", [(1024, 8), (257, 2), (500, 40)])
def test_the_error_grows_with_the_root_of_inputs_over_units(precision, sizes):
    weights, x = random_weights(*sizes), normal(100, 8, sizes[0])
    assert_both_match(mg.GRU(weights, precision)(x), reference.gru(weights, x, precision=precision))


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("name", ["sigmoid", "tanh", "relu", "identity", "hard_sigmoid"])
def test_nan_spreads_through_its_own_sequence_only(precision, name):
    pair = Activations(Activation(name), Activation(name))
    gru = mg.GRU(random_weights(5, 9, activations=(pair, pair), clip=1.0), precision)
    x = normal(4, 3, 5)
    clean = gru(x)[0]
    x[2, 1, 3] = clean[2:, 1] = np.nan
    assert np.array_equal(gru(x)[0], clean, equal_nan=True)


def halving_weights(hidden):
    """With no input, each frame halves the state."""
    zeros = np.zeros((3 * hidden, hidden), np.float32)
    return GruWeights(GruForm(hidden, hidden), (Cell(zeros, zeros, zeros[:, 0], zeros[:, 0]),))


def test_weights_that_are_subnormal_as_halves_still_count():
    hidden, tiny = 70, 3 * 2.0**-24
    weight, zeros = np.full((3 * hidden, hidden), tiny, np.float32), np.zeros(3 * hidden, "f4")
    weights = GruWeights(GruForm(hidden, hidden), (Cell(weight, weight, zeros, zeros),))
    x = np.full((2, 1, hidden), 1e5, np.float32)
    y = mg.GRU(weights, "f16")(x)[0]
    np.testing.assert_allclose(y, reference.gru(weights, x)[0].values, rtol=1e-4)
    assert y.min() > 0.1


@pytest.mark.parametrize("threads", [1, 3])
def test_denormals_are_flushed_for_the_call_only(threads):
    tiny = np.finfo(np.float32).tiny
    mg.set_num_threads(threads)
    try:
        y, _ = mg.GRU(halving_weights(64))(
            np.zeros((140, 96, 64), np.float32), np.ones((1, 96, 64), np.float32)
        )
        ones = np.ones((512, 512), np.float32)
        afterwards = mg.gemm(ones[:, :8] * tiny, ones[:8] / 1024)
    finally:
        mg.set_num_threads(1)
    assert (y[125] == tiny).all() and np.isin(y[126:], [0, tiny]).all()
    assert tiny / np.float32(2) > 0 and afterwards.all()


@pytest.mark.parametrize("precision", PRECISIONS)
def test_threads_share_a_layer_and_a_pool(precision):
    weights = random_weights(30, 70, direction="bidirectional")
    gru, x, lengths = mg.GRU(weights, precision), normal(30, 13, 30), np.arange(13) * 2
    expected = reference.gru(weights, x, None, lengths, precision)
    mg.set_num_threads(3)
    try:
        with ThreadPoolExecutor(3) as pool:
            for result in pool.map(lambda _: gru(x, lengths=lengths), range(6)):
                assert_both_match(result, expected)
    finally:
        mg.set_num_threads(1)


def scratch_sizes(weights, *frames):
    library, size = default_library(), ctypes.c_size_t()
    fields = weight_fields(weights)
    gru = Handle(library, "mg_gru", filled("mg_gru_weights", fields), None)
    for count in frames:
        library.call("mg_gru_scratch_size", gru.address, count, 3, None, ctypes.byref(size))
        yield size.value


@pytest.mark.parametrize("fields", [{"layers": 3}, {"direction": "bidirectional"}])
def test_scratch_does_not_grow_with_the_frames(fields):
    short, long = scratch_sizes(random_weights(8, 16, **fields), 100, 10**7)
    assert short == long < 32768


def test_stacked_bidirectional_layers_add_half_the_output():
    weights = random_weights(8, 16, layers=3, direction="bidirectional")
    short, long = scratch_sizes(weights, 100, 1100)
    assert long - short == 1000 * 3 * 16 * 4


def test_well_formed_calls_run_no_python_and_leak_nothing():
    gru, x, h, out = mg.GRU(random_weights(4, 8)), normal(3, 2, 4), normal(1, 2, 8), normal(3, 2, 8)
    lengths, frame = np.array([1, 2], np.int32), x[0]
    assert runs_no_python(lambda: gru(x, h0=h, lengths=lengths, batch_first=False, out=out))
    assert runs_no_python(lambda: gru.step(frame, h))
    assert bytes_left_by(lambda: (gru(x), gru.step(frame, h), gru(x, h, [1, 2]))) < 30_000


def test_outputs_may_overlap_inputs():
    gru = mg.GRU(random_weights(8, 8))
    x = normal(200, 2, 8)
    y, h = gru(x, x[7:8].copy())
    assert np.array_equal(gru(x, x[7:8], out=x[::-1])[1], h) and np.array_equal(x[::-1], y)
    wanted = gru(h, h)[1]
    assert np.array_equal(gru.step(h[0], h, out=h[-1]), wanted[0]) and np.array_equal(h, wanted)


X, H = normal(3, 2, 4), normal(1, 2, 8)


@pytest.mark.parametrize(
    "arguments, error, message",
    [
        ({"x": X.astype(np.float64)}, TypeError, "x is float64, but must be float32"),
        ({"x": X.astype(">f4")}, TypeError, "other byte order"),
        ({"x": X[0]}, ValueError, r"x has shape \(2, 4\), but must have shape \(T, B, 4\)"),
        ({"x": X[..., 1:], "batch_first": True}, ValueError, r"\(B, T, 4\)"),
        ({"h0": H[0]}, ValueError, r"h0 has shape \(2, 8\), but must have shape \(1, 2, 8\)"),
        ({"lengths": [1, 4]}, ValueError, r"lengths\[1\] is 4, but must be from 0 to 3"),
        ({"lengths": np.array([-1, 0], np.int32)}, ValueError, r"lengths\[0\] is -1"),
        ({"lengths": [1, 2**32 + 1]}, ValueError, r"lengths\[1\] is 4294967297"),
        ({"lengths": [1.0, 2.0]}, TypeError, "lengths is float64"),
        ({"lengths": [1]}, ValueError, r"lengths has shape \(1,\)"),
        ({"batch_first": "no"}, TypeError, "batch_first is 'no'"),
        ({"out": normal(3, 2, 9)}, ValueError, "out has shape"),
        ({"out": as_strided(normal(8), (3, 2, 8), (0, 0, 4))}, ValueError, "must be distinct"),
        ({"state": H}, TypeError, "state"),
    ],
)
def test_a_refused_call_writes_nothing(arguments, error, message):
    arguments = {"x": X, "out": normal(3, 2, 8)} | arguments
    before = arguments["out"].copy()
    with pytest.raises(error, match=message):
        mg.GRU(random_weights(4, 8))(**arguments)
    assert np.array_equal(arguments["out"], before)


def test_a_refused_step_keeps_the_state():
    gru, h = mg.GRU(random_weights(4, 8, layers=2)), normal(2, 2, 8)
    for arguments, error, message in [
        ((X[0], None), TypeError, "h is a NoneType"),
        ((X[0], h.astype(np.float64)), TypeError, "h is float64"),
        ((X[0], np.broadcast_to(h, h.shape)), ValueError, "h is read-only"),
        ((X[0], h[:1]), ValueError, r"must have shape \(2, 2, 8\)"),
        ((X, h), ValueError, r"must have shape \(B, 4\)"),
        ((X[0], h, H), ValueError, "out has shape"),
        ((X[0], h, h[0]), ValueError, "out overlaps h"),
    ]:
        with pytest.raises(error, match=message):
            gru.step(*arguments)
    assert np.array_equal(h, normal(2, 2, 8))


@pytest.mark.parametrize("direction", ["reverse", "bidirectional"])
def test_only_a_forward_layer_steps(direction):
    gru = mg.GRU(random_weights(4, 8, direction=direction))
    with pytest.raises(ValueError, match=f"this GRU is {direction}"):
        gru.step(X[0], normal(gru.directions, 2, 8))


def test_int8_refuses_what_it_cannot_hold():
    with pytest.raises(ValueError, match=r"16001 inputs .* at most 16000"):
        mg.GRU(random_weights(16001, 1), "int8")
    weights, x = random_weights(16000, 2), normal(3, 2, 16000) / 100
    assert_both_match(mg.GRU(weights, "int8")(x), reference.gru(weights, x, precision="int8"))


def test_f16_refuses_a_weight_that_would_become_infinite():
    weights = random_weights(3, 4)
    weights.cells[0].recurrent_weight[5, 1] = -70000
    with pytest.raises(ValueError, match="the recurrent weight holds -70000"):
        mg.GRU(weights, "f16")


def test_the_c_api(need, tmp_path):
    cli("build", "--target", "host", "-o", tmp_path)
    wrapped = "-Wl,--wrap=malloc,--wrap=free,--wrap=pthread_mutex_lock"
    sources = [ROOT / "tests" / "c" / "recurrent.c", "host/libmobilegemm.a"]
    flags = ["-std=c99", "-Wall", "-Wextra", "-Werror", "-Iinclude", "-pthread", "-lm", wrapped]
    run(need("gcc"), *sources, *flags, "-o", "app", cwd=tmp_path)
    assert run(tmp_path / "app") == ""
