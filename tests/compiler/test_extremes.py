"""Models that are very wide, signals that are very odd, and builds that take long."""

import contextlib
import os
import pty
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from support import ROOT, cli, normal

import mobilegemm as mg
from compiler.guarded import guarded, plainest_and_best, sanitized_problems
from compiler.running import assert_close, compiled, on_onnxruntime
from compiler.sketch import Sketch, dense_model, one_gru
from mobilegemm.measure.model.cases import model_checks
from mobilegemm.measure.verifying.workload import on_every_schedule
from mobilegemm.recipes.recipe import Options, Recipe
from mobilegemm.toolchain.build import build


def test_an_operator_with_hundreds_of_inputs(tmp_path):
    g = Sketch()
    rows = g.add("Split", g.input("x", normal(600, 4)), num_outputs=600, to_=600)
    g.add("Mean", g.add("MatMul", rows[0], normal(4, 4)), *rows)
    file = g.save(tmp_path / "m.onnx")
    assert_close(compiled([file])["m"].run(g.inputs), on_onnxruntime(file.path, g.inputs))


@pytest.fixture(scope="module")
def recipe(tmp_path_factory):
    """The kinds of model that random graphs leave out."""
    folder = tmp_path_factory.mktemp("kinds")
    files = [replace(one_gru(folder / f"{x}.onnx"), precision=x) for x in ("f16", "int8")]
    g = Sketch()
    x = g.add("Conv", g.input("x", normal(1, 3, 40)), normal(7, 3, 5) / 4, pads=[3, 1])
    g.add("Conv", g.add("Tanh", x), normal(7, 1, 3), group=7, dilations=[2], pads=[4, 0])
    offline = g.save(folder / "offline.onnx", sizes={"x": [1, 3, "time"]})
    files.append(replace(offline, name="streamed", stream={"x": (2, 3)}))
    files.append(replace(offline, name="ranged", shapes={"x": (1, 3, range(1, 41))}))
    g = Sketch()
    g.add("Mul", g.input("x", normal(1, 31, 2)), normal(31, 1))
    files.append(replace(g.save(folder / "spectra.onnx"), stft={"x": (60, 20, "hann")}))
    return Recipe(plainest_and_best(), Options(models=tuple(files), frames=12))


def test_gccs_sanitizers_find_nothing(need, tmp_path, recipe):
    cases = [case for check in model_checks(recipe.options) for case in guarded(check.case())]
    assert sanitized_problems(need("gcc"), tmp_path, recipe, on_every_schedule(recipe, cases)) == []


def test_a_reset_recovers_from_any_frame(recipe):
    for name, model in mg.load(build(recipe).shared_library()).models.items():
        frames = normal(8, *((1, 3, 9) if name == "ranged" else model.inputs[0].shape))
        before = np.array(list(map(model, frames)))
        assert np.isfinite(before).all(), name
        for odd in (np.nan, np.inf, 3e38):
            spoiled = [model(np.full_like(x, odd)) for x in frames[:2]]
            assert not np.isnan(odd) or np.isnan(spoiled).any(), name
            model.reset()
            assert (before == list(map(model, frames))).all(), name


def test_each_stage_of_a_build_shows_in_a_log_and_on_a_terminal(tmp_path):
    command = ("build", dense_model(tmp_path / "m.onnx"), "--target", "x86", "-o", tmp_path)
    stages = ["Reading the model", "Generating for x86", "Compiling for x86"]
    assert cli(*command).stderr.splitlines() == stages
    screen, terminal = pty.openpty()
    environment = os.environ | {"PYTHONPATH": str(ROOT), "TERM": "xterm"}
    with subprocess.Popen(
        [sys.executable, "-m", "mobilegemm", *command], stderr=terminal, env=environment
    ) as child:
        os.close(terminal)
        drawn = b""
        with os.fdopen(screen, "rb", 0) as file, contextlib.suppress(OSError):  # how Linux ends it
            while part := file.read(4096):
                drawn += part
    assert child.returncode == 0 and all(x.encode() in drawn for x in [*stages, "0:00:0"])
