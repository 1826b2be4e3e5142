"""Random graphs against onnxruntime: after each pass, on each tier, and under the sanitizers."""

from dataclasses import replace

import numpy as np
import pytest
from support import failures

from compiler.random_graphs import RandomGraph
from compiler.running import assert_close, streamed
from mobilegemm.codegen.model.interface import library_interface
from mobilegemm.compiler import model as stages
from mobilegemm.compiler.interpret import run_graph
from mobilegemm.compiler.tiling import Machine
from mobilegemm.devices.local import Host
from mobilegemm.devices.qemu import Qemu
from mobilegemm.measure.model.cases import ModelCheck
from mobilegemm.measure.model.oracle import Oracle
from mobilegemm.measure.workload import on_every_schedule
from mobilegemm.spec.recipe import Options, Recipe
from mobilegemm.spec.target import host_target, load_target
from mobilegemm.toolchain.build import build

FRAMES = 4


def check_passes(folder, seed, monkeypatch):
    g = RandomGraph(seed)
    file, frames = g.file(folder / f"g{seed}.onnx"), g.frames(FRAMES)
    start = {name: np.zeros_like(g.inputs[name]) for name in g.states}
    expected, graphs = list(streamed(file, start, frames)), {}

    def watched(rewrite):
        def run(graph):
            graphs.setdefault("import", graph)
            return graphs.setdefault(rewrite.__name__, rewrite(graph))

        return run

    with monkeypatch.context() as patch:
        patch.setattr(stages, "PASSES", tuple(map(watched, stages.PASSES)))
        model = stages.read_model(file)
    isas = (load_target("arm64-v8a").isas[0], load_target("x86_64").isas[-1])
    graphs["layouts"] = model.plan(Machine.of(isas[seed % 2].vector)).graph
    assert len(graphs) == len(stages.PASSES) + 2
    for stage, graph in graphs.items():
        memory = {}
        try:
            for frame, wanted in zip(frames, expected, strict=True):
                assert_close(run_graph(graph, frame, memory), wanted)
        except AssertionError as error:
            raise AssertionError(f"seed {seed} is wrong after {stage}:\n{graph}") from error


@pytest.mark.parametrize("first", range(0, 150, 50))
def test_every_pass_keeps_the_results(tmp_path, monkeypatch, first):
    for seed in range(first, first + 50):
        check_passes(tmp_path, seed, monkeypatch)


def library_of(folder, target, seeds, most=600, **options):
    """A recipe with a model for each seed, and what to run on each tier."""
    graphs = [RandomGraph(seed, most) for seed in seeds]
    files = tuple(g.file(folder / f"g{seed}.onnx") for g, seed in zip(graphs, seeds, strict=True))
    cases = []
    for g, file, signature in zip(graphs, files, library_interface(files).models, strict=True):
        oracle = Oracle(file, {name: x.shape for name, x in g.inputs.items()})
        case = ModelCheck(file, signature, oracle, g.frames(FRAMES)).case()
        threaded = {"threads": 3, "guard": "start"}
        cases += [case, replace(case, name=f"{case.name} with threads", settings=threaded)]
    recipe = Recipe(target, Options(models=files, **options))
    return recipe, on_every_schedule(recipe, cases)


def problems(device, built, checks):
    return [f"{tier} {x.case.name}: {x.problem}" for tier, x in failures(device, built, checks)]


@pytest.mark.parametrize("abi", ["host", "arm64-v8a", "armeabi-v7a"])
@pytest.mark.parametrize("count, most", [(30, 600), (5, 30_000)], ids=["small", "large"])
def test_every_tier_matches_onnxruntime(need, tmp_path, abi, count, most):
    first = 1000 * len(abi)  # each has graphs of its own
    target = host_target() if abi == "host" else load_target(abi)
    device = Host() if abi == "host" else need(target.emulator.program) and Qemu()
    recipe, checks = library_of(tmp_path, target, range(first, first + count), most)
    assert problems(device, build(recipe), checks) == []
