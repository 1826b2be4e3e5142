"""The reference that rounds as the kernels do, by which `verify` checks f16 and int8 layers."""

import numpy as np
import pytest
from support import assert_matches, normal

import mobilegemm as mg
from mobilegemm.layers.gru import GruForm, GruWeights
from mobilegemm.layers.lstm import LstmForm, LstmWeights
from mobilegemm.reference.gru import GRU
from mobilegemm.reference.lstm import LSTM
from mobilegemm.reference.recurrent import TOLERANCES, as_computed

KINDS = {"gru": (GRU, GruWeights, mg.GRU), "lstm": (LSTM, LstmWeights, mg.LSTM)}
FORMS = [
    GruForm(64, 64),
    GruForm(300, 10, reset_after=False),
    GruForm(8, 3, 2, "bidirectional"),
    LstmForm(64, 64),
    LstmForm(20, 30, 2, proj_size=9),
]


def compared(form, frames, precision):
    """The output, and what is expected of it with the rows rounded and with them left as floats."""
    kind, weights_type, layer = KINDS[form.kind]
    weights, x = (
        weights_type.random(form, np.random.default_rng(0)),
        normal(frames, 40, form.inputs),
    )
    arguments = (kind, weights, x, [None] * len(form.states), None, [precision])
    return layer(weights, precision)(x)[0], *(as_computed(*arguments, r)[0] for r in (True, False))


@pytest.mark.parametrize("form", FORMS)
def test_a_short_int8_run_is_checked_to_float_accuracy(form):
    y, expected, unrounded = compared(form, 2, "int8")
    assert_matches(y, expected)
    assert np.median(expected.tolerance) < 1e-4
    assert expected._replace(values=unrounded.values).mismatch(y)


@pytest.mark.parametrize("form", FORMS)
def test_a_long_int8_run_is_allowed_only_what_rounding_the_state_costs(form):
    y, expected, _ = compared(form, 100, "int8")
    assert_matches(y, expected)
    assert expected.tolerance.max() < TOLERANCES["int8"] * (0.7 if form.hidden == 3 else 0.5)


@pytest.mark.parametrize("form", FORMS)
def test_half_weights_are_checked_to_float_accuracy(form):
    y, _, expected = compared(form, 20, "f16")
    assert_matches(y, expected)
    assert expected.tolerance.max() < 1e-4
