"""Each activation reaches its limits exactly, wherever it runs."""

import itertools
import os

import numpy as np
import pytest
from opencl_support import pocl  # noqa: F401
from support import ROOT, failures, python

import mobilegemm as mg
from mobilegemm.devices.local import Host
from mobilegemm.devices.qemu import Qemu
from mobilegemm.hardware.target import host_target, load_target
from mobilegemm.layers.precisions import PRECISIONS
from mobilegemm.measure.cases.gemm import Saturated
from mobilegemm.recipes.recipe import Recipe
from mobilegemm.reference.activations import activate
from mobilegemm.toolchain.build import build

LOWEST = np.finfo(np.float32).min
X = np.array([-np.inf, LOWEST, -1e9, -200, 200, 1e9, -LOWEST, np.inf, np.nan], np.float32)
LIMITS = {
    "sigmoid": [0, 0, 0, 0, 1, 1, 1, 1, np.nan],
    "hard_sigmoid": [0, 0, 0, 0, 1, 1, 1, 1, np.nan],
    "tanh": [-1, -1, -1, -1, 1, 1, 1, 1, np.nan],
    "relu": [0, 0, 0, 0, *X[4:]],
}


@pytest.mark.parametrize("name", LIMITS)
def test_the_reference(name):
    np.testing.assert_array_equal(activate(X.astype(float), name).astype("f4"), LIMITS[name])


@pytest.mark.parametrize("name", ["host", "armeabi-v7a", "arm64-v8a", "x86"])
def test_dense_layers_of_every_precision_on_every_tier(need, name):
    target = load_target(name)
    if name != "host":
        need(target.emulator.program)
    forms = itertools.product(LIMITS, PRECISIONS)
    cases = [Saturated(*form).case() for form in forms]
    checks = dict.fromkeys(target.tiers, cases)
    assert failures(Host() if name == "host" else Qemu(), build(Recipe(target)), checks) == []


def check_expressions(backend):
    x = mg.asarray(X, backend=backend)
    for name, limits in LIMITS.items():
        y = mg.elementwise(f"{name}(x)")(x=x)
        np.testing.assert_array_equal(mg.asarray(y), limits)
    # float32's lowest value is a common mask.
    masked = mg.elementwise("x * sigmoid(x)")(x=x[1:4])
    np.testing.assert_array_equal(mg.asarray(masked), 0)


def test_expressions_on_every_tier_of_this_cpu():
    tiers = host_target().tiers
    code = f"import {__name__} as tests; tests.check_expressions('cpu')"
    path = f"{ROOT}{os.pathsep}{ROOT / 'tests'}"
    for tier in tiers[: tiers.index(mg.isa()) + 1]:
        python(code, MOBILEGEMM_ISA=tier, PYTHONPATH=path)


@pytest.mark.usefixtures("pocl")
def test_opencl():
    check_expressions("opencl")
    ones = mg.full((1, 8), 1, backend="opencl")
    for name, precision in itertools.product(LIMITS, PRECISIONS):
        layer = mg.Linear(np.zeros((len(X), 8)), X, name, precision, backend="opencl")
        np.testing.assert_array_equal(layer(ones).numpy()[0], LIMITS[name])
