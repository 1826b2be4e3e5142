"""`verify`, `bench` and `tune` on a device's GPU."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from mobilegemm.errors import RunError
from mobilegemm.hardware.opencl import KNOBS, SCHEDULES, VARIANTS, Gpu
from mobilegemm.measure.jobs.gpu_job import GpuJob
from mobilegemm.measure.jobs.job import Settings
from mobilegemm.measure.jobs.runner import Runner
from mobilegemm.measure.tuning.trials import workload_trial
from mobilegemm.measure.tuning.tune import Space
from mobilegemm.measure.verifying.case import Case
from mobilegemm.measure.verifying.gpu_cases import gpu_checks
from mobilegemm.measure.verifying.suites import suites
from mobilegemm.measure.verifying.verify import TierResult, check
from mobilegemm.measure.verifying.workload import workload_cases
from mobilegemm.recipes.recipe import Recipe
from mobilegemm.recipes.tuning import Key, Values


class Found(NamedTuple):
    name: str
    gpu: Gpu
    """With the variant that will be used."""

    def settings(self, schedule: Values | None = None) -> Settings:
        return Settings(
            f"{self.gpu.variant} on {self.name}", gpu=self.gpu, gpu_schedule=schedule or {}
        )


def find_gpu(runner: Runner) -> Found:
    gpu, texts = Gpu.from_environment(), dict[str, str]()
    job = GpuJob(runner.api, Settings(gpu=gpu))
    for topic in ("NAME", "VARIANT"):
        job.text(f"MG_CL_{topic}", partial(texts.__setitem__, topic))
    if problem := runner.run([job])[0]:
        reason = problem.partition("refused: ")[2] or problem
        raise RunError(f"cannot use OpenCL for {runner.title}: {reason}")
    chosen = replace(gpu, variant=gpu.variant or texts["VARIANT"])
    return Found(texts["NAME"], chosen)


def checks(recipe: Recipe) -> list[Case]:
    """The workload's layers, or else the CPU's own cases and those that only a GPU needs."""
    if recipe.options.workload:
        return workload_cases(recipe.options)
    oldest = recipe.target.isas[0]
    cases = (
        case for suite in suites(recipe) if suite.on_gpu for case in suite.checks(recipe, oldest)
    )
    return [*(replace(case, kernel="") for case in cases), *gpu_checks()]


def variants() -> Sequence[str]:
    """Every variant runs on every device, so all are checked unless one is asked for."""
    asked = Gpu.from_environment().variant
    return [asked] if asked else VARIANTS


def verify(runner: Runner, names: Sequence[str]) -> Iterator[TierResult]:
    found, cases = find_gpu(runner), checks(runner.build.recipe)
    for variant in names:
        yield check(
            runner, Found(found.name, replace(found.gpu, variant=variant)).settings(), cases
        )


def gpu_space(runner: Runner) -> Space:
    recipe, found = runner.build.recipe, find_gpu(runner)
    assert recipe.options.workload is not None
    key = Key(recipe.target.name, "opencl", found.name)
    earlier = recipe.options.tuning.entries.get(key)
    given = earlier.values if earlier else {}
    default: Values = {**SCHEDULES[found.gpu.variant], **given}
    knobs = {knob: sorted({*choices, int(default[knob])}) for knob, choices in KNOBS.items()}
    trial = workload_trial(runner, recipe.options.workload.layers, found.settings)
    return Space(key, knobs, default, trial, given=given)
