"""mg.LSTM against the reference, and what it refuses. test_gru.py has more on their one driver."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import assert_matches, bytes_left_by, layouts, normal, runs_no_python

import mobilegemm as mg
from mobilegemm.layers.lstm import LstmForm, LstmWeights
from mobilegemm.layers.precisions import PRECISIONS
from mobilegemm.layers.recurrent import DIRECTIONS
from mobilegemm.reference.lstm import lstm as reference


def random_weights(*sizes, **fields):
    return LstmWeights.random(LstmForm(*sizes, **fields), np.random.default_rng(0))


def assert_all_match(result, expected):
    for values, wanted in zip((result[0], *result[1]), expected, strict=True):
        assert_matches(values, wanted)


forms = st.builds(
    LstmForm,
    inputs=st.integers(0, 20),
    hidden=st.integers(0, 80),
    layers=st.integers(1, 3),
    direction=st.sampled_from(DIRECTIONS),
    proj_size=st.just(0) | st.integers(1, 40),
    peepholes=st.sampled_from([False, False, True]),
    coupled=st.sampled_from([False, False, True]),
    clip=st.sampled_from([None, 0.7]),
).map(lambda form: replace(form, proj_size=min(form.proj_size, form.hidden)))


@given(forms, st.integers(0, 12), st.integers(0, 9), st.booleans(), st.data())
def test_any_form_on_any_views(form, frames, batch, batch_first, data):
    def maybe(*shape):
        return data.draw(st.none() | layouts.map(lambda one: normal(*shape, layout=one)))

    weights = LstmWeights.random(form, np.random.default_rng(0))
    sizes = (batch, frames) if batch_first else (frames, batch)
    x, out = normal(*sizes, form.inputs, layout=data.draw(layouts)), maybe(*sizes, form.outputs)
    state = tuple(maybe(form.cells, batch, size) for size in form.states.values())
    state = data.draw(st.sampled_from([state, list(state), None]))
    lengths = data.draw(
        st.none() | st.lists(st.integers(0, frames), min_size=batch, max_size=batch)
    )
    y, final = mg.LSTM(weights)(x, state, lengths, batch_first, out)
    assert out is None or y is out
    if batch_first:
        x, y = x.swapaxes(0, 1), y.swapaxes(0, 1)
    assert_all_match((y, final), reference(weights, x, state, lengths))


@pytest.mark.parametrize("proj_size", [0, 20])
@pytest.mark.parametrize("precision", PRECISIONS)
def test_steps_equal_one_call(precision, proj_size):
    lstm = mg.LSTM(random_weights(9, 75, layers=2, proj_size=proj_size), precision)
    x = normal(20, 3, 9, layout="spaced")
    state = normal(2, 3, proj_size or 75, layout="transposed+padded"), normal(2, 3, 75)
    y, final = lstm(x, state)
    np.testing.assert_allclose([lstm.step(frame, state) for frame in x], y, atol=2e-6, rtol=0)
    for part, wanted in zip(state, final, strict=True):
        np.testing.assert_allclose(part, wanted, atol=2e-6, rtol=0)


@pytest.mark.parametrize("hidden", [24, 70])
@pytest.mark.parametrize("forget_bias", [0, 5, 9, 30])
def test_ten_thousand_frames_stay_accurate(hidden, forget_bias):
    """With a large bias, c forgets little or nothing, and so keeps every frame's error.

    Random feedback would then make the layer chaotic, and no two float32 programs would agree.
    """
    weights, x = random_weights(16, hidden), normal(10_000, 1, 16)
    weights.cells[0].input_bias[2 * hidden : 3 * hidden] += forget_bias
    weights.cells[0].recurrent_weight[:] *= not forget_bias
    assert_all_match(mg.LSTM(weights)(x), reference(weights, x))


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("hidden", [65, 128, 201])
def test_one_long_sequence_of_a_wide_layer(precision, hidden):
    """Here each frame does a part of the next one's work."""
    weights = random_weights(9, hidden, layers=2, direction="bidirectional", peepholes=hidden > 200)
    x, state = normal(203, 1, 9), (normal(4, 1, hidden) / 2, normal(4, 1, hidden, seed=1))
    expected = reference(weights, x, state, [200], precision)
    assert_all_match(mg.LSTM(weights, precision)(x, state, [200]), expected)


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("shape", [(100, 1, 24, 24), (33, 4, 8, 8), (50, 16, 256, 256)])
def test_each_precision_is_within_its_error(precision, shape):
    weights, x = random_weights(*shape[2:]), normal(*shape[:3])
    assert_all_match(mg.LSTM(weights, precision)(x), reference(weights, x, precision=precision))


@pytest.mark.parametrize("hidden, peepholes", [(5, False), (70, False), (70, True)])
def test_saturated_gates_keep_or_drop_any_memory_exactly(hidden, peepholes):
    weights, x = random_weights(4, hidden, peepholes=peepholes), normal(500, 2, 4)
    (cell,), c0 = weights.cells, normal(1, 2, hidden) * np.float32([[1], [1e37]])
    if peepholes:
        cell.peepholes[:] = 0
    cell.input_bias[:hidden] = -200
    for forget_bias, wanted in ((200, c0), (-200, 0)):
        cell.input_bias[2 * hidden : 3 * hidden] = forget_bias
        y, (_, c) = mg.LSTM(weights)(x[: 500 if forget_bias > 0 else 1], (None, c0))
        assert (c == wanted).all() and np.isfinite(y).all()


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("fields", [{}, {"proj_size": 4, "peepholes": True}])
def test_nan_spreads_through_its_own_sequence_only(precision, fields):
    lstm, x = mg.LSTM(random_weights(5, 9, **fields), precision), normal(4, 3, 5)
    clean = lstm(x)[0]
    x[2, 1, 3] = clean[2:, 1] = np.nan
    assert np.array_equal(lstm(x)[0], clean, equal_nan=True)


@pytest.mark.parametrize("precision", PRECISIONS)
def test_threads_share_a_layer_and_a_pool(precision):
    weights = random_weights(30, 70, direction="bidirectional")
    lstm, x, lengths = mg.LSTM(weights, precision), normal(30, 13, 30), np.arange(13) * 2
    expected = reference(weights, x, None, lengths, precision)
    mg.set_num_threads(3)
    try:
        with ThreadPoolExecutor(3) as pool:
            for result in pool.map(lambda _: lstm(x, lengths=lengths), range(6)):
                assert_all_match(result, expected)
    finally:
        mg.set_num_threads(1)


X, H, C = normal(3, 2, 4), normal(1, 2, 8), normal(1, 2, 8, seed=1)


def test_well_formed_calls_run_no_python_and_leak_nothing():
    lstm, state, out = mg.LSTM(random_weights(4, 8)), (H.copy(), C.copy()), normal(3, 2, 8)
    lengths, frame = np.array([1, 2], np.int32), X[0]
    assert runs_no_python(lambda: lstm(X, state=state, lengths=lengths, batch_first=False, out=out))
    assert runs_no_python(lambda: lstm.step(frame, state))
    assert (
        bytes_left_by(lambda: (lstm(X), lstm.step(frame, state), lstm(X, state, [1, 2]))) < 30_000
    )


def test_outputs_may_overlap_inputs():
    lstm, x = mg.LSTM(random_weights(8, 8, direction="bidirectional")), normal(200, 2, 8)
    out = normal(200, 2, 16)
    state = (out[:2, :, :8], out[7:9, :, 8:])
    y, final = lstm(x, state)
    assert np.array_equal(lstm(x, state, out=out)[1], final) and np.array_equal(out, y)

    lstm, both = mg.LSTM(random_weights(8, 8)), np.stack([H, C], axis=2)
    h, c = both[:, :, 0], both[:, :, 1]  # their rows take turns
    wanted = lstm(c, (h, c))[1]
    assert np.array_equal(lstm.step(c[0], (h, c), out=h[-1]), wanted[0][0])
    assert np.array_equal((h, c), wanted)


@pytest.mark.parametrize(
    "arguments, error, message",
    [
        ({"x": X.astype(np.float64)}, TypeError, "x is float64, but must be float32"),
        ({"x": X[0]}, ValueError, r"x has shape \(2, 4\), but must have shape \(T, B, 4\)"),
        ({"state": H}, TypeError, r"state is a ndarray, but must be the pair \(h, c\)"),
        ({"state": (H,)}, ValueError, "state has 1 items"),
        ({"state": (H, C, C)}, ValueError, "state has 3 items"),
        ({"state": (H[0], C)}, ValueError, r"h0 has shape \(2, 8\), but .* \(1, 2, 8\)"),
        ({"state": (H, C[..., 1:])}, ValueError, r"c0 has shape \(1, 2, 7\)"),
        ({"state": (H, C.astype(np.float64))}, TypeError, "c0 is float64"),
        ({"lengths": np.array([1, 4], np.int32)}, ValueError, r"lengths\[1\] is 4"),
        ({"batch_first": "no"}, TypeError, "batch_first is 'no'"),
        ({"out": normal(3, 2, 9)}, ValueError, "out has shape"),
        ({"h0": H}, TypeError, "h0"),
    ],
)
def test_a_refused_call_writes_nothing(arguments, error, message):
    arguments = {"x": X, "out": normal(3, 2, 8)} | arguments
    before = arguments["out"].copy()
    with pytest.raises(error, match=message):
        mg.LSTM(random_weights(4, 8))(**arguments)
    assert np.array_equal(arguments["out"], before)


def test_a_refused_step_keeps_the_state():
    lstm, h, c = mg.LSTM(random_weights(4, 8)), H.copy(), C.copy()
    for arguments, error, message in [
        ((X[0], None), TypeError, "state is a NoneType"),
        ((X[0], (h, None)), TypeError, "c is a NoneType"),
        ((X[0], (h, np.broadcast_to(c, c.shape))), ValueError, "c is read-only"),
        ((X[0], (h, h)), ValueError, "c overlaps h"),
        ((X, (h, c)), ValueError, r"must have shape \(B, 4\)"),
        ((X[0], (h, c), c[0]), ValueError, "out overlaps c"),
    ]:
        with pytest.raises(error, match=message):
            lstm.step(*arguments)
    with pytest.raises(ValueError, match="this LSTM is reverse"):
        mg.LSTM(random_weights(4, 8, direction="reverse")).step(X[0], (h, c))
    assert np.array_equal((h, c), (H, C))


def test_narrow_precisions_refuse_what_they_cannot_hold():
    with pytest.raises(ValueError, match=r"16001 inputs .* int8 LSTM may have at most 16000"):
        mg.LSTM(random_weights(16001, 1), "int8")
    weights = random_weights(3, 4, proj_size=2)
    weights.cells[0].proj_weight[1, 1] = -70000
    with pytest.raises(ValueError, match="the proj weight holds -70000"):
        mg.LSTM(weights, "f16")
