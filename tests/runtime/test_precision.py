"""mg.Linear with f16 and int8 weights."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import assert_matches, layouts, normal

import mobilegemm as mg
from mobilegemm.codegen.library import library_sources
from mobilegemm.hardware.target import host_target, load_target
from mobilegemm.recipes.recipe import Options, Recipe
from mobilegemm.recipes.workload import DenseLayer, Workload
from mobilegemm.reference import qgemm as reference
from mobilegemm.runtime.layer import ACTIVATIONS
from mobilegemm.runtime.library import Library
from mobilegemm.runtime.public import Loaded
from mobilegemm.toolchain.host import host_library


@pytest.fixture(params=host_target().tiers)
def on_each_tier(request, monkeypatch):
    """The newest tier that this CPU has, up to each one."""
    monkeypatch.setenv("MOBILEGEMM_ISA", request.param)
    return Loaded(Library(host_library()))


@settings(max_examples=250)
@given(
    st.lists(st.integers(0, 9), max_size=3),
    st.tuples(st.integers(0, 150), st.integers(0, 150)),
    st.tuples(layouts, layouts, layouts),
    st.sampled_from(ACTIVATIONS),
    st.booleans(),
    st.sampled_from(["f16", "int8"]),
)
def test_on_any_views(rows, shape, layout, activation, has_bias, precision):
    n, k = shape
    x, weight = normal(*rows, k, layout=layout[0]), normal(n, k, layout=layout[1], seed=1)
    bias, out = normal(n) if has_bias else None, normal(*rows, n, layout=layout[2])
    gaps = np.isnan(out.base).sum()
    assert mg.Linear(weight, bias, activation, precision)(x, out) is out
    assert_matches(out, reference.linear(x, weight, bias, activation, precision))
    assert np.isnan(out.base).sum() == gaps


@pytest.mark.parametrize("precision, error", [("f16", 3e-4), ("int8", 0.012)])
def test_the_error_is_small_for_rows_and_outputs_of_any_size(precision, error):
    sizes = np.logspace(-2, 3, 64, dtype=np.float32)[:, None]
    x, weight = normal(64, 512) * sizes**4, normal(64, 512, seed=1) * sizes
    wrong = mg.Linear(weight, precision=precision)(x) - x.astype(float) @ weight.T
    assert 0 < np.std(wrong / (sizes**4 * sizes.T * 512**0.5)) < error


def test_every_half_and_every_tie_between_two(on_each_tier):
    halves = np.arange(65536, dtype=np.uint16).view(np.float16).astype(np.float32)
    ties = (halves[:0x7BFF] + halves[1:0x7C00]) / 2
    weight = np.concatenate([halves, ties, np.nextafter(ties, 0), -np.nextafter(ties, np.inf)])
    layer = on_each_tier.Linear(weight[:, None], precision="f16")
    np.testing.assert_array_equal(layer(np.ones(1, np.float32)), weight.astype(np.float16))


def test_int8_is_the_same_on_every_tier(on_each_tier):
    x, weight, bias = normal(13, 203), normal(77, 203, seed=1), normal(77)
    here, best = (home.Linear(weight, bias, "relu", "int8")(x) for home in (on_each_tier, mg))
    np.testing.assert_array_equal(here, best)


def test_int8_keeps_nan_and_zeros(on_each_tier):
    x, weight, bias = normal(6, 70), normal(20, 70, seed=1), np.abs(normal(20))
    x[0, 3], x[1, 69], x[2], x[3] = np.nan, -np.nan, 0, 1e-42
    weight[4, 40], weight[5] = np.nan, 0
    y = on_each_tier.Linear(weight, bias, "relu", "int8")(x)
    assert np.isnan(y[:2]).all() and np.isnan(y[:, 4]).all()
    y, bias = np.delete(y[2:], 4, axis=1), np.delete(bias, 4)
    assert np.isfinite(y).all() and (y[:2] == bias).all() and (y[:, 4] == bias[4]).all()


def test_int8_at_the_ends_of_the_float_range(on_each_tier):
    """The scales of a row and an output may offset each other."""
    x, weight = normal(3, 70), normal(20, 70, seed=1)
    for of_x, of_weight in ((1e-36, 1e37), (1e37, 1e-36)):
        rows, scaled = x * np.float32(of_x), weight * np.float32(of_weight)
        y = on_each_tier.Linear(scaled, precision="int8")(rows)
        assert_matches(y, reference.linear(rows, scaled, precision="int8"))


def test_the_deepest_int8_layer_and_what_is_refused():
    ones = np.ones((2, 133145), np.float32)
    assert mg.Linear(ones[:, 1:], precision="int8")(ones[0, 1:]) == pytest.approx([133144] * 2)
    with pytest.raises(ValueError, match=r"133145 inputs.*at most 133144"):
        mg.Linear(ones, precision="int8")
    with pytest.raises(ValueError, match=r"weight holds -70000.*65504"):
        mg.Linear(np.array([[1.0, -70000.0]]), precision="f16")


@pytest.mark.parametrize("precision, family", [("f32", None), ("f16", "f16"), ("int8", "i8")])
def test_a_workloads_library_holds_only_its_own_precision(precision, family):
    workload = Workload(name="one", layers=(DenseLayer(name="dense", inputs=8, outputs=8),))
    options = Options(workload=workload, precision=precision)
    units = library_sources(Recipe(load_target("arm64"), options)).units
    assert {f for f in ("f16", "i8", "q8") if f"{f}_neon.c" in units} == {family} - {None}


@pytest.mark.parametrize("backend", ["cpu", "opencl"])
@pytest.mark.parametrize("precision", ["f32", "f16", "int8"])
def test_no_constructor_turns_a_finite_weight_into_infinity(precision, backend):
    """Each refuses before it looks for a device."""
    how, fine = {"precision": precision, "backend": backend}, np.ones((3, 1))
    large = np.array([[1.0], [-1e39], [np.inf]])
    makers = [
        lambda: mg.Linear(large, **how),
        lambda: mg.Linear(fine, large[:, 0], **how),
        lambda: mg.GRU.from_onnx(large[None], fine[None], **how),
        lambda: mg.GRU.from_keras(fine.T, large.T, **how),
        lambda: mg.GRU.from_torch({"weight_ih": fine, "weight_hh": large}, **how),
    ]
    if precision != "f32":  # where a table keeps its own type
        makers.append(lambda: mg.Embedding(large, **how))
    for make in makers:
        with pytest.raises(ValueError, match=r"holds -1e\+39, but float32 reaches only"):
            make()
    assert mg.Linear(large[2:], precision="f16")(np.ones(1, np.float32)) == np.inf
