"""mg.gemm and mg.Linear."""

import copy
import gc
import inspect
import weakref

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes
from numpy.lib.stride_tricks import as_strided
from support import assert_matches, layouts, normal

import mobilegemm as mg
from mobilegemm.reference import gemm as reference
from mobilegemm.runtime.layer import ACTIVATIONS

sizes = st.integers(0, 70)
batches = mutually_broadcastable_shapes(num_shapes=2, max_dims=4, min_side=0, max_side=3)
scales = st.sampled_from([0.0, 1.0, -1.0, 0.7])


@settings(max_examples=400)
@given(sizes, sizes, sizes, batches, layouts, layouts, layouts, scales, scales)
def test_gemm_on_any_views(m, n, k, batch, a_layout, b_layout, c_layout, alpha, beta):
    a = normal(*batch.input_shapes[0], m, k, layout=a_layout)
    b = normal(*batch.input_shapes[1], k, n, layout=b_layout, seed=1)
    c = normal(*batch.result_shape, m, n, layout=c_layout, seed=2)
    expected, gaps = reference.gemm(a, b, c, alpha, beta), np.isnan(c.base).sum()
    assert mg.gemm(a, b, out=c, alpha=alpha, beta=beta) is c
    assert_matches(c, expected)
    assert np.isnan(c.base).sum() == gaps
    assert_matches(mg.gemm(a, b), reference.gemm(a, b))


@settings(max_examples=300)
@given(
    st.lists(st.integers(0, 9), max_size=4),
    sizes,
    sizes,
    st.tuples(layouts, layouts, layouts),
    st.sampled_from([None, *ACTIVATIONS]),
    st.booleans(),
)
def test_linear_on_any_views(rows, n, k, layout, activation, has_bias):
    x, weight = normal(*rows, k, layout=layout[0]), normal(n, k, layout=layout[1], seed=1)
    bias = normal(n, layout="spaced") if has_bias else None
    layer = mg.Linear(weight, bias, activation)
    expected, out = (
        reference.linear(x, weight, bias, activation),
        normal(*rows, n, layout=layout[2]),
    )
    assert_matches(layer(x), expected)
    assert layer(x, out=out) is out
    assert_matches(out, expected)


@pytest.mark.parametrize("form", ["NN", "NT", "TN", "TT"])
@pytest.mark.parametrize("m, n, k", [(130, 700, 1100), (3, 1024, 513), (1, 33, 9000), (500, 3, 80)])
def test_sizes_past_one_block(m, n, k, form):
    a, b = (
        normal(*shape, layout="transposed" if letter == "T" else "dense")
        for shape, letter in zip([(m, k), (k, n)], form, strict=True)
    )
    assert_matches(mg.gemm(a, b), reference.gemm(a, b))
    assert_matches(mg.Linear(b.T, b[0], "relu")(a), reference.linear(a, b.T, b[0], "relu"))


@pytest.mark.parametrize(
    "a, b", [((5,), (5,)), ((5,), (5, 3)), ((4, 5), (5,)), ((5,), (2, 5, 3)), ((2, 4, 5), (5,))]
)
def test_vectors_work_as_in_matmul(a, b):
    a, b = normal(*a), normal(*b, seed=1)
    result = mg.gemm(a, b)
    assert type(result) is type(a @ b)
    assert_matches(result, reference.gemm(a, b))


def test_gate_update_with_ldc_600():
    h, weight, gates = normal(5, 200), normal(200, 400), normal(5, 600)
    before = gates.copy()
    mg.gemm(h, weight, out=gates[:, :400], beta=1)
    assert_matches(gates[:, :400], reference.gemm(h, weight, before[:, :400], beta=1))
    assert (gates[:, 400:] == before[:, 400:]).all()


@pytest.mark.parametrize("a_batch, b_batch", [(1, 32), (32, 1)])
def test_every_batch_is_filled(a_batch, b_batch):
    a, b = normal(a_batch, 32, 32), normal(b_batch, 32, 32, seed=1)
    out = np.full((32, 32, 32), np.nan, np.float32)
    assert_matches(mg.gemm(a, b, out), reference.gemm(a, b))


def test_broadcast_read_only_and_unaligned_operands():
    a = np.broadcast_to(normal(9), (4, 9))
    b, out = (np.zeros(n * 4 + 1, np.uint8)[1:].view(np.float32) for n in (27, 12))
    b, out = b.reshape(9, 3), out.reshape(4, 3)
    b[...], out[...] = normal(9, 3), 1
    assert not b.flags.aligned
    assert mg.gemm(a, b, out, beta=2) is out
    assert_matches(out, reference.gemm(a, b, np.ones((4, 3)), beta=2))


def test_an_output_that_overlaps_an_input_is_right():
    a, b = normal(40, 40), normal(40, 40, seed=1)
    expected = reference.gemm(a, b, b, beta=1)
    assert_matches(mg.gemm(a, b, out=b, beta=1), expected)
    expected = reference.linear(a, b)
    assert_matches(mg.Linear(b)(a, out=a), expected)


def test_an_interleaved_output_is_right():
    a, b, out = normal(3, 4), normal(4, 2), as_strided(np.zeros(8, np.float32), (3, 2), (8, 12))
    assert_matches(mg.gemm(a, b, out), reference.gemm(a, b))


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_activations_on_every_kind_of_float(activation):
    special = [np.nan, np.inf, -np.inf, 1e30, -1e30, 1e-20]
    x = np.concatenate([np.linspace(-80, 80, 100_001), special]).astype(np.float32)[:, None]
    y = mg.Linear(np.ones((1, 1)), activation=activation)(x)
    exact = reference.activate(x.astype(np.float64), activation)
    np.testing.assert_allclose(y, exact, 1e-6, 1e-7 if activation == "hard_sigmoid" else 1e-37)


def test_infinity_in_the_last_vector_of_a_dot_product_stays_infinite():
    a, b = np.ones((1, 131), np.float32), np.ones((4, 131), np.float32)
    a[0, 127] = np.inf
    assert (mg.gemm(a, b.T) == np.inf).all()


A, B = normal(3, 4), normal(4, 5)
SELF_OVERLAPPING = as_strided(np.zeros(9, np.float32), (3, 5), (8, 4))


@pytest.mark.parametrize(
    "arguments, error, message",
    [
        ({"a": A.astype(np.float64)}, TypeError, "a is float64, but must be float32"),
        ({"b": B.astype(">f4")}, TypeError, "b is float32 in the other byte order"),
        ({"b": B.view(np.int32)}, TypeError, "b is int32"),
        ({"a": None}, TypeError, "a is None"),
        ({"a": np.float32(1)}, ValueError, "a is a scalar"),
        ({"b": B.T}, ValueError, r"a's 4 columns must equal b's 5 rows"),
        ({"a": normal(2, 3, 4), "b": normal(3, 4, 5)}, ValueError, "must broadcast"),
        ({"alpha": "2"}, TypeError, "alpha is a str"),
        ({"alpha": None}, TypeError, "alpha is a NoneType"),
        ({"beta": 1, "out": None}, ValueError, "out must hold"),
        ({"out": np.zeros((3, 5))}, TypeError, "out is float64"),
        ({"out": [0]}, TypeError, "out is a list"),
        ({"out": normal(5, 3)}, ValueError, r"must have shape \(3, 5\)"),
        ({"out": np.broadcast_to(normal(3, 5), (3, 5))}, ValueError, "read-only"),
        ({"out": SELF_OVERLAPPING}, ValueError, "distinct"),
        ({"gamma": 1}, TypeError, "gamma"),
    ],
)
def test_a_refused_gemm_names_the_cause_and_writes_nothing(arguments, error, message):
    arguments = {"a": A, "b": B, "out": normal(3, 5)} | arguments
    before = copy.copy(arguments["out"])
    with pytest.raises(error, match=message):
        mg.gemm(**arguments)
    assert np.array_equal(arguments["out"], before)


@pytest.mark.parametrize(
    "call, error, message",
    [
        (lambda: mg.Linear(A[0]), ValueError, r"weight has shape \(4,\).*\(N, K\)"),
        (lambda: mg.Linear(A.astype(np.int8)), TypeError, "weight is int8"),
        (lambda: mg.Linear(A, B[0]), ValueError, r"bias has shape \(5,\).*\(3,\)"),
        (lambda: mg.Linear(A, activation="gelu"), ValueError, "activation is 'gelu'"),
        (lambda: mg.Linear(A, precision="f8"), ValueError, "precision is 'f8'"),
        (lambda: mg.Linear(A)(B), ValueError, r"x has shape \(4, 5\).*\(\.\.\., 4\)"),
        (lambda: mg.Linear(A)(A.astype(float)), TypeError, "x is float64"),
        (lambda: mg.Linear(A)(), TypeError, "x"),
        (lambda: mg.set_num_threads(0), ValueError, "from 1 to 256"),
    ],
)
def test_bad_layers_are_refused(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_a_layer_owns_its_weights_and_is_freed_at_once():
    weight = normal(6, 4).astype(np.float64)
    expected, layer = reference.linear(A, weight), mg.Linear(weight)
    weight[...] = 0
    assert_matches(layer(A), expected)
    del layer
    gc.collect()
    pending = len(weakref.finalize._registry)
    mg.Linear(weight)(A)
    assert len(weakref.finalize._registry) == pending


def test_help_shows_the_signature():
    assert list(inspect.signature(mg.gemm).parameters) == ["a", "b", "out", "alpha", "beta"]


@pytest.mark.parametrize("in_place", [False, True])
def test_a_scale_means_the_same_whatever_the_operands(in_place):
    def scaled(alpha):
        a = np.ones((2, 2), np.float32)
        return mg.gemm(a, a, a if in_place else None, alpha)[0, 0]

    assert [scaled(alpha) for alpha in (3, np.float32(3), np.array(3.0))] == [6, 6, 6]
    for alpha in (1j, np.complex64(3 + 1j), np.ones(2), "3", None):
        with pytest.raises(TypeError, match="but must be a real number"):
            scaled(alpha)
