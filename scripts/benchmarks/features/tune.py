"""How much of the best known speed `tune` recovers, from a target whose defaults are poor.

The best known is the fastest of the shipped defaults and the leaders of a grid search. Every
contender is timed as a library built with its values, and no setting is forced on it.
"""

import itertools
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

from benchmarks.harness import Report
from mobilegemm.devices.local import Host
from mobilegemm.hardware.target import host_target, load_target, shipped_targets
from mobilegemm.measure.jobs.job import Settings
from mobilegemm.measure.jobs.runner import open_runner
from mobilegemm.measure.tuning.cpu_space import cpu_layers, cpu_space
from mobilegemm.measure.tuning.search import spelled
from mobilegemm.measure.tuning.trials import workload_trial
from mobilegemm.recipes.recipe import Options, Recipe
from mobilegemm.recipes.tuning import Entry, Tuning, read_tuning
from mobilegemm.recipes.workload_files import load_workload
from mobilegemm.toolchain.build import build

POOR = "[cores.generic]\nrows = 1\ndepth = 16\nblock_kb = 2\n"
MIXED = """format = 1
layer = [
    { name = "square", type = "gemm", m = 192, n = 192, k = 192 },
    { name = "deep", type = "dense", rows = 49, inputs = 512, outputs = 256 },
    { name = "recurrent", type = "gru", frames = 10, batch = 8, inputs = 128, hidden = 128 },
]
"""
GRID = {"depth": (64, 128, 256, 512, 1024), "block_kb": (32, 64, 128, 256, 512, 1024)}
LEADERS, ROUNDS = 3, 24


def grid_leaders(recipe: Recipe) -> dict[str, Recipe]:
    with open_runner(Host(), build(recipe)) as runner:
        space = cpu_space(runner, threads=1)
        grid = {"rows": space.knobs["rows"][-3:], **GRID}
        points = [dict(zip(grid, row, strict=True)) for row in itertools.product(*grid.values())]
        ranked = sorted(
            zip(map(float, space.trial(points)), points, strict=True), key=lambda x: x[0]
        )
    tunings = {spelled(v): Tuning({space.key: Entry(*space.key, values=v)}) for _, v in ranked}
    return {
        name: replace(recipe, options=replace(recipe.options, tuning=tuning))
        for name, tuning in itertools.islice(tunings.items(), LEADERS)
    }


def built_times(recipes: Mapping[str, Recipe]) -> dict[str, float]:
    """Median seconds for the workload, with the libraries taking turns."""
    with ExitStack() as stack:
        trials = {}
        for name, recipe in recipes.items():
            assert recipe.options.workload is not None
            runner = stack.enter_context(open_runner(Host(), build(recipe)))
            layers = cpu_layers(recipe.options.workload)
            trials[name] = workload_trial(runner, layers, lambda _: Settings())
        rounds = [{n: float(trial([{}])[0]) for n, trial in trials.items()} for _ in range(ROUNDS)]
    return {name: statistics.median(times[name] for times in rounds) / 1e9 for name in recipes}


def recover(name: str, report: Report) -> None:
    host = host_target()
    base = next(t for t in shipped_targets() if load_target(t).triple == host.triple)
    with tempfile.TemporaryDirectory() as folder:
        target, workload, file = (Path(folder, f"{x}.toml") for x in ("poor", name, "tuning"))
        target.write_text(f'format = 1\nbased_on = "{base}"\n{POOR}')
        workload.write_text(MIXED)
        given = str(workload) if name == "mixed" else name
        command = ["tune", given, "--target", target, "-o", file, "--budget", "25"]
        subprocess.run([sys.executable, "-m", "mobilegemm", *command], check=True)
        options = Options(workload=load_workload(given))
        poor, shipped = Recipe(load_target(str(target)), options), Recipe(host, options)
        tuned = replace(poor, options=replace(options, tuning=read_tuning(file)))
    times = built_times({"tuned": tuned, "poor": poor, "shipped": shipped} | grid_leaders(shipped))
    ours = times.pop("tuned")
    report.record("tuned over poor", name, ours, {"poor": times.pop("poor")})
    report.record("tuned over best", name, ours, times)


FEATURES = {f"tune-{name}": partial(recover, name) for name in ("mixed", "g2p", "paddle-gru")}
