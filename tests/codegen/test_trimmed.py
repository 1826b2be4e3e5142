"""A library built for a workload runs each form of layer correctly, or says that it lacks it."""

import itertools

import pytest
from msgspec.structs import replace

from mobilegemm.c_api.api import whole_api
from mobilegemm.devices.local import Host
from mobilegemm.hardware.target import host_target
from mobilegemm.layers.precisions import PRECISIONS
from mobilegemm.measure.jobs.job import Settings
from mobilegemm.measure.jobs.runner import open_runner
from mobilegemm.measure.verifying.workload import layer_case
from mobilegemm.recipes.recipe import Options, Recipe
from mobilegemm.recipes.workload import DenseLayer, EmbeddingLayer, GruLayer, LstmLayer, Workload
from mobilegemm.toolchain.build import build


def every(kind, **choices):
    products = itertools.product(*choices.values())
    return [kind(name=repr(x), **dict(zip(choices, x, strict=True))) for x in products]


RECURRENT = {
    "inputs": [6],
    "hidden": [5, 70],
    "frames": [4],
    "activation": ["tanh", "relu"],
    "gate_activation": ["sigmoid", "hard_sigmoid"],
}
FORMS = [
    every(DenseLayer, inputs=[100], outputs=[1, 20], activation=["identity", "tanh"]),
    every(EmbeddingLayer, rows=[5], width=[20], ids=[3], mode=["lookup", "sum", "mean"]),
    every(GruLayer, **RECURRENT, reset_after=[True, False]),
    every(LstmLayer, **RECURRENT, proj_size=[0, 3], peepholes=[False, True]),
]
"""By kind of layer, all that a library's kernels are chosen by, but for the precision."""
REQUESTED = [replace(x, precision=p) for forms in FORMS for x in forms for p in PRECISIONS]
(LACKS,) = (m.comment for m in whole_api().enums["mg_status"] if m.name == "MG_ERROR_UNSUPPORTED")


@pytest.mark.parametrize("index", range(9))
def test_each_form_is_right_or_unsupported(index):
    """Between them, the libraries list every pair of precisions for any two kinds of layer."""
    first, step = divmod(index, 3)
    picks = [first, (first + step) % 3, (first + 2 * step) % 3, step]
    listed = [
        replace(forms[7 * index % len(forms)], precision=PRECISIONS[pick])
        for forms, pick in zip(FORMS, picks, strict=True)
    ]
    options, host = Options(workload=Workload("some", tuple(listed))), host_target()
    library = build(Recipe(replace(host, tiers=host.tiers[:1]), options))
    with open_runner(Host(), library) as runner:
        jobs = [layer_case(x, options).job(runner.api, Settings()) for x in REQUESTED]
        problems = dict(zip(REQUESTED, (x.problem for x in runner.outcomes(jobs)), strict=True))
    assert [problems[layer] for layer in listed] == [""] * len(listed)
    refused = {layer: problem for layer, problem in problems.items() if problem}
    assert refused and {x: why for x, why in refused.items() if not why.endswith(LACKS)} == {}
