"""`verify`."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import click

from mobilegemm.cli.options import (
    backend_option,
    build_options,
    check_options,
    device_option,
    target_option,
)
from mobilegemm.user_input.terminal import printable

if TYPE_CHECKING:
    from mobilegemm.cli.runs import Run
    from mobilegemm.codegen.model.interface import Port
    from mobilegemm.hardware.target import Target
    from mobilegemm.measure.jobs.runner import Runner
    from mobilegemm.measure.model.cases import ModelCheck
    from mobilegemm.measure.model.stepwise import Steps
    from mobilegemm.measure.verifying.verify import TierResult
    from mobilegemm.recipes.recipe import Options
    from mobilegemm.toolchain.compile import Track

_FAILURES_SHOWN, _WIDE_ALLOWANCE = 10, 0.5


def _print(result: TierResult) -> None:
    if not result.executed:
        unchecked = f": {' '.join(result.kernels)}" if result.kernels else ""
        click.echo(f"  {result.tier}: not run, since this CPU lacks it{unchecked}")
        return
    verdict = f"{len(result.failures)} FAILED" if result.failures else "passed"
    if result.skipped:
        verdict += f", and the last {result.skipped} were not run"
    kernels = f"{len(result.kernels)} kernels, " if result.kernels else ""
    click.echo(f"  {result.tier}: {kernels}{result.cases} cases, {verdict}")
    for failure in result.failures[:_FAILURES_SHOWN]:
        kernel = f" [{failure.case.kernel}]" if failure.case.kernel else ""
        click.echo(f"    {printable(failure.case.name)}{kernel}: {printable(failure.problem)}")
    for finding in result.findings:
        click.echo(f"    {printable(finding)}")


def _show(run: Run[TierResult]) -> None:
    if run.results:
        click.echo(run.title)
    for result in run.results:
        _print(result)


def _explained(
    runner: Runner, results: Iterable[TierResult], models: Sequence[ModelCheck]
) -> Iterator[TierResult]:
    """Adds the first node that differs to each model's first failure."""
    from mobilegemm.measure.model.diagnose import first_different_node

    waiting = list(models)
    for result in results:
        for model in [model for model in waiting if model.wrong and result.failures]:
            waiting.remove(model)
            found = f"{model.signature.name}: {first_different_node(runner, result.tier, model)}"
            result = replace(result, findings=(*result.findings, found))
        yield result


def _print_allowances(model: ModelCheck, steps: Steps | None) -> None:
    def shares(allowed: Callable[[Port], float]) -> dict[str, float]:
        outputs = (port for port in model.signature.outputs if model.scales[port])
        return {port.name: allowed(port) / model.scales[port] for port in outputs}

    def say(start: str, found: dict[str, float]) -> None:
        listed = ", ".join(f"{output} {share:.1e}" for output, share in found.items())
        click.echo(printable(f"{start}: {listed}"))

    against = "the same precisions in NumPy" if model.is_lowered else model.oracle.name
    tightest = shares(lambda port: model.allowed(port).most)
    say(f"Since roundings can go either way, it may differ from {against} by", tightest)
    if steps:
        tightest = shares(lambda port: min(steps.allowed[port], model.allowed(port).most))
        say("Call by call, the closest quarter of its calls may differ by", tightest)
    if max(tightest.values()) > _WIDE_ALLOWANCE:
        click.echo("That is too wide to prove much: on these inputs, the model is unstable.")


def _print_errors(model: ModelCheck, steps: Steps | None, allowed: float | None) -> bool:
    """Says whether they are beyond what is allowed."""
    from mobilegemm.cli.precision import error_sentence
    from mobilegemm.measure.model.data import Calls
    from mobilegemm.measure.model.loss import is_lowered

    name, calls = model.signature.name, Calls(model.frames, model.source)
    other = model.oracle.name + " in float32" * model.is_lowered
    click.echo(error_sentence(name, calls, other, model.errors))
    if model.spreads:
        _print_allowances(model, steps)
    # The oracle's floats are not quite our own, which the error is a distance from.
    most = (
        math.inf
        if allowed is None or model.is_widened or not is_lowered(model.file)
        else allowed + model.oracle.tolerance
    )
    if beyond := max(model.errors.values()) > most:
        click.echo(printable(f"{name} FAILED: that is more than --max-error {allowed:g}"))
    return beyond


@click.command()
@target_option(required=False)
@device_option
@backend_option
@check_options
@build_options
def verify(targets: list[Target], devices: tuple[str, ...], options: Options) -> None:
    """Check MODELs against onnxruntime or LiteRT, or layers or every kernel against NumPy."""
    from mobilegemm.cli.runs import Runs
    from mobilegemm.measure import gpu
    from mobilegemm.measure.model.cases import model_checks
    from mobilegemm.measure.model.stepwise import steps_of
    from mobilegemm.measure.verifying.verify import builtin_checks, verify
    from mobilegemm.measure.verifying.workload import on_every_schedule

    models = model_checks(options) if options.models else []
    steps = list(map(steps_of, models))
    cases = [x.case() for x in (*models, *steps) if x]

    def work(runner: Runner, track: Track) -> Iterable[TierResult]:
        if options.backend == "opencl":
            variants = gpu.variants()
            return track(gpu.verify(runner, variants), len(variants), f"Verifying {runner.title}")
        recipe = runner.build.recipe
        checks = on_every_schedule(recipe, cases) if models else builtin_checks(recipe)
        results = track(verify(runner, checks), len(checks), f"Verifying {runner.title}")
        return _explained(runner, results, models)

    runs = Runs(work, _show)
    runs.start(devices, targets, options)
    for model in (model for model in models if not any(model.scales.values())):
        said = f"{model.signature.name} gave only zeros to check, which proves little"
        more = ": a stream needs more calls than its delay or its window" * bool(model.file.stream)
        click.echo(printable(said + more))
    pairs = zip(models, steps, strict=True)
    beyond = sum(_print_errors(model, x, options.max_error) for model, x in pairs if model.errors)
    failures = sum(len(tier.failures) for run in runs.runs for tier in run.results)
    runs.conclude(failures + beyond, "cases")
