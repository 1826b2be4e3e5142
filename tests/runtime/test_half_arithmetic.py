"""Precision "f16-compute": its range, and what runs on a CPU without half arithmetic."""

import numpy as np
import pytest
from support import failures, normal

import mobilegemm as mg
from mobilegemm.codegen.library import library_sources
from mobilegemm.devices.qemu import Qemu
from mobilegemm.hardware.target import host_target, load_target
from mobilegemm.measure.verifying.case import Case
from mobilegemm.recipes.recipe import Options, Recipe
from mobilegemm.recipes.workload import DenseLayer, Workload
from mobilegemm.reference.expected import Expected
from mobilegemm.reference.qgemm import linear
from mobilegemm.toolchain.build import build


def layer_case(name, x, weight, expected):
    def run(job, rng):
        (outputs, inputs), context = weight.shape, job.context()
        weights = {"outputs": outputs, "inputs": inputs, "weight": job.place(weight)}
        weights |= {"output_stride": inputs, "input_stride": 1, "precision": "MG_F16_COMPUTE"}
        layer = job.create("mg_linear", "layer", weights=weights, context=context)
        y = job.place(np.zeros((len(x), outputs), np.float32))
        arrays = {"x": job.place(x), "y": y}
        job.main_call("mg_linear_run", layer=layer, rows=len(x), context=context, **arrays)
        job.expect(y, expected)

    return Case(name, run)


def exactly(name, x, weight, values):
    x, weight = np.array(x, np.float32), np.array(weight, np.float32)
    return layer_case(name, x, weight, Expected(np.array(values, np.float64), 0.0))


def range_cases():
    weight = normal(24, 300)
    x = normal(7, 300) * np.float32([1e-25, 1e-9, 1, 7e4, 1e9, 1e30, 0])[:, None]
    yield layer_case("any scale", x, weight, linear(x, weight, precision="f16-compute"))
    for column in (0, 37, 295, 299):
        spike = np.ones((1, 300), np.float32)
        spike[0, column] = -1e8
        yield layer_case("a spike", spike, weight, linear(spike, weight, precision="f16-compute"))
    yield exactly("the largest sums", [[7.9999] * 1024], [[32] * 1024], [[8 * 32 * 1024]])
    yield exactly("large weights", [[7] * 200], [[33] * 199 + [65504]], [[7 * (33 * 199 + 65504)]])
    rows = [[np.inf, 1], [1, np.nan], [1, 2]]
    yield exactly("not finite", rows, [[-1, 1]], [[-np.inf], [np.nan], [1]])


@pytest.mark.parametrize("target", ["arm64-v8a", "armeabi-v7a"])
def test_no_value_overflows_and_older_tiers_use_floats(need, target):
    recipe = Recipe(load_target(target))
    need(recipe.target.emulator.program)
    x = [[1 + 2**-12]]  # which no half float holds
    checks = {
        "neon-fp16": [exactly("in halves", x, [[1]], [[1]]), *range_cases()],
        "neon-dot": [exactly("in floats", x, [[1]], x)],
    }
    assert failures(Qemu(), build(recipe), checks) == []


@pytest.mark.skipif(any(isa.half for isa in host_target().isas), reason="it may have halves")
def test_it_is_f16_on_other_cpus():
    x, weight = normal(5, 70), normal(33, 70)
    expected = mg.Linear(weight, precision="f16")(x)
    np.testing.assert_array_equal(mg.Linear(weight, precision="f16-compute")(x), expected)


@pytest.mark.parametrize(
    "target, precision, held",
    [("arm64", "f16-compute", True), ("arm64", "f16", False), ("x86_64", "f16-compute", False)],
)
def test_a_workload_gets_the_kernels_only_if_it_can_use_them(target, precision, held):
    workload = Workload(name="one", layers=(DenseLayer(name="dense", inputs=8, outputs=8),))
    options = Options(workload=workload, precision=precision)
    units = library_sources(Recipe(load_target(target), options)).units
    assert "linear_f16.c" in units
    assert any("f16_compute" in unit for unit in units) == held
