"""Workload files: their mistakes, and their layers under verify and bench."""

import itertools
import json

import pytest
from support import ROOT, cli, failures

from mobilegemm.codegen.library import recipe_api
from mobilegemm.devices.local import Host
from mobilegemm.hardware.target import host_target
from mobilegemm.measure.jobs.job import Job, Settings
from mobilegemm.measure.verifying.verify import builtin_checks
from mobilegemm.measure.verifying.workload import layer_case
from mobilegemm.recipes.recipe import Options, Recipe
from mobilegemm.recipes.workload import GruLayer, LstmLayer, Workload
from mobilegemm.recipes.workload_files import load_workload, shipped_workloads
from mobilegemm.toolchain.build import build

SAMPLE = ROOT / "tests" / "samples" / "workload-1.toml"
LAYERS = {layer.type: layer for layer in load_workload(str(SAMPLE)).layers}
GEMM = 'name = "g", type = "gemm", m = 2, n = 3, k = 4'
QGEMM = 'name = "q", type = "qgemm", m = 2, n = 3'
GRU = 'name = "r", type = "gru"'
DENSE = 'name = "d", type = "dense", inputs = 2, outputs = 3'


def workload_file(folder, *layers):
    file = folder / "mine.toml"
    file.write_text(f"format = 1\nlayer = [{', '.join(f'{{ {keys} }}' for keys in layers)}]")
    return file


@pytest.mark.parametrize(
    "layers, message",
    [
        ([], "`layer`"),
        ([GEMM, 'type = "gru"'], "layer 2: Object missing required field `name`"),
        ([GEMM, GEMM], "layer 2: `name` 'g' is already taken"),
        (['name = "c", type = "conv"'], "layer 'c': `type` must be one of gemm, dense, qgemm"),
        (['name = "c", type = ["gru"]'], "layer 'c': `type` must be"),
        ([QGEMM], "layer 'q': Object missing required field `k`"),
        ([QGEMM + ", K = 4"], "layer 'q': Object contains unknown field `K`; the keys are name"),
        ([QGEMM + ", k = 0"], "layer 'q': Expected `int` >= 1 - at `k`"),
        ([QGEMM + ', k = "4"'], "layer 'q': Expected `int`, got `str` - at `k`"),
        ([QGEMM + ', k = 33026, b_type = "uint8"'], "layer 'q': `k` is 33026, so"),
        ([QGEMM + ', k = 4, c_type = "int8"'], "layer 'q': `c_type` is int8, so `requant`"),
        ([QGEMM + ", k = 4, c_zero = 1"], "layer 'q': `c_zero` needs `requant`"),
        ([QGEMM + ', k = 4, requant = "scale", c_type = "int8", c_zero = 128'], "not a int8"),
        ([GEMM + ", ldc = 2"], "layer 'g': `ldc` is 2, but each row has 3 elements"),
        ([GEMM + ", transpose_b = true, ldb = 3"], "layer 'g': `ldb` is 3, but each row has 4"),
        ([GEMM + ", alpha = nan"], "at `alpha`"),
        ([DENSE + ', activation = "gelu"'], "at `activation`; use 'identity' or 'relu'"),
        (
            [DENSE + ', precision = "fp16"'],
            "at `precision`; use 'f32' or 'f16' or 'f16-compute' or 'int8'",
        ),
        (['name = "l", type = "lstm", inputs = 2, hidden = 2, proj_size = 3'], "`proj_size` is 3"),
        ([GRU + ', inputs = 2, hidden = 2, gate_activation = "relu"'], "`gate_activation` must"),
        ([DENSE + ', weights = "w.npy"'], "layer 'd': Object contains unknown field `weights`"),
        (['name = "e", type = "embedding", rows = 2, width = 2, bags = 2'], "`bags` needs `mode`"),
        ([GEMM, DENSE + ", rows = 16000000"], "256. The largest is layer 'd', whose `rows` is"),
        (['name = "g", type = "gemm", m = 4000, n = 4000, k = 4001'], "operations, and the limit"),
        ([GEMM.replace('"g"', f'"{n}"') for n in range(1001)], "length <= 1000 - at `layer`"),
    ],
)
def test_a_mistake_names_the_file_the_layer_and_the_key(tmp_path, layers, message):
    error = cli("verify", workload_file(tmp_path, *layers), status=2).stderr
    assert message in error and "mine.toml: " in error


def test_a_missing_workload_lists_the_shipped_ones():
    assert "one of g2p, mobilenet-v1, paddle-gru, rnnoise" in cli("bench", "rnn", status=2).stderr
    assert "No such file" in cli("bench", "absent.toml", status=2).stderr


def test_the_files_of_another_kind_are_refused():
    error = cli("verify", SAMPLE.with_name("tuning-1.toml"), status=2).stderr
    assert "unknown field `entry`; the keys are format, layer" in error


@pytest.mark.parametrize("name", shipped_workloads())
def test_shipped_workloads_run(name):
    """On the general library, which is built already."""
    recipe = Recipe(host_target())
    checks = builtin_checks(Recipe(recipe.target, Options(workload=load_workload(name))))
    assert failures(Host(), build(recipe), checks) == []


@pytest.mark.parametrize("kind", [GruLayer, LstmLayer])
def test_a_correct_recurrent_layer_passes_at_any_shape_and_precision(kind):
    sizes = ((1024, 8), (257, 2), (64, 24), (3, 130), (1, 1))
    forms = itertools.product(sizes, ("tanh", "relu"), ("f32", "f16", "int8"))
    layers = tuple(
        kind(name=f"{n}", inputs=i, hidden=h, frames=60, batch=3, activation=a, precision=p)
        for n, ((i, h), a, p) in enumerate(forms)
    )
    checks = builtin_checks(Recipe(host_target(), Options(workload=Workload("grus", layers))))
    assert failures(Host(), build(Recipe(host_target())), checks) == []


@pytest.mark.parametrize("target, precision", [("armeabi-v7a", "int8"), ("arm64", "f16")])
def test_every_kind_of_layer_on_arm(need, target, precision):
    need("qemu-arm")
    output = cli("verify", SAMPLE, "--target", target, "--precision", precision).stdout
    assert "neon: 15 cases, passed" in output and "neon-dot: 15 cases, passed" in output


def test_bench_reports_each_layer_by_name(tmp_path):
    cli("bench", SAMPLE, "--json", tmp_path / "out.json")
    (run,) = json.loads((tmp_path / "out.json").read_text(encoding="utf-8"))["runs"]
    found = [(layer["name"], layer["operations"], layer["problem"]) for layer in run["layers"]]
    assert found == [(layer.name, layer.cost.operations, "") for layer in LAYERS.values()]


def calls_of(layer, monkeypatch, precision="f32"):
    """The arguments of each C call that a layer's case makes."""
    calls = {}
    monkeypatch.setattr(Job, "call", lambda job, name, *_, **given: calls.update({name: given}))
    api = recipe_api(Recipe(host_target()))
    layer_case(layer, Options(precision=precision)).job(api, Settings())
    return calls


def test_a_gemm_is_called_with_its_strides(monkeypatch):
    call = calls_of(LAYERS["gemm"], monkeypatch)["mg_gemm"]
    strides = [[call[f"{x}_strides"][axis] for axis in ("row", "column", "plane")] for x in "abc"]
    assert strides == [[1, 4, 36], [1, 11, 220], [30, 1, 90]]
    assert (call["alpha"], call["beta"], call["shape"]["planes"]) == (0.5, 1, 2)


def test_precision_applies_where_a_layer_states_none(monkeypatch):
    calls = {kind: calls_of(layer, monkeypatch, "f16") for kind, layer in LAYERS.items()}
    assert calls["gru"]["mg_gru_create"]["weights"]["precision"] == "MG_F16"
    assert calls["dense"]["mg_linear_create"]["weights"]["precision"] == "MG_F32"
    assert calls["embedding"]["mg_embedding_bag"]["table"]["precision"] == "MG_INT8"
    dense = calls_of(load_workload("g2p").layers[-1], monkeypatch, "int8")
    assert dense["mg_linear_create"]["weights"]["precision"] == "MG_INT8"
