"""Measures what lower precision gains and loses.

python scripts/benchmark_precision.py speed | files FOLDER [NAME ...]
python scripts/benchmark_precision.py noise FOLDER SOUND.wav
"""

import logging
import statistics
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import click
import numpy as np
import onnx
import soundfile
from benchmarks.harness import best_times, pin
from benchmarks.models import denoisers, ours
from benchmarks.models.folders import model_arguments, models_in
from benchmarks.models.runtimes import Call, Trial, onnx_runtime
from benchmarks.models.trials import prepare

from mobilegemm.cli.output import print_table
from mobilegemm.compiler.model import read_model
from mobilegemm.measure.model.choosing import choose
from mobilegemm.measure.model.data import Calls
from mobilegemm.recipes.model import ModelFile
from mobilegemm.runtime.compiling import compiled, library_of
from mobilegemm.toolchain.cache import cached, digest, in_use

FORMS = ("QDQ", "QOperator", "dynamic")
_PER_CHANNEL_OPSET = 13


@click.group(help=__doc__.splitlines()[0])
def main() -> None:
    pass


@main.command("speed")
@model_arguments
def time_precisions(files: list[ModelFile]) -> None:
    """Each model's time in f32, and its gain in f16 and in int8."""
    rows = []
    for file in files:
        trial, lower = prepare(file), ("f16", "int8")
        models = {x: compiled(replace(file, precision=x)) for x in ("f32", *lower)}
        pin(1)
        times = best_times({x: ours.bound(model, trial).run for x, model in models.items()})
        gains = (f"{times['f32'] / times[x]:.2f}" for x in lower)
        rows.append([file.name, f"{times['f32'] * 1e6:.1f}", *gains])
    print_table(["Model", ">f32, us", ">f16", ">int8"], rows)


def _calibration(trial: Trial) -> SimpleNamespace:
    """The trial's calls, each with the states that it starts from."""
    calls, states = [], {name: trial.blank()[0][name] for name in trial.states}
    for frame in range(trial.frames):
        calls.append(states | {name: x[frame] for name, x in trial.inputs.items()})
        states = {name: trial.outputs[source][frame] for name, source in trial.states.items()}
    waiting = iter(calls)
    return SimpleNamespace(get_next=lambda: next(waiting, None))


def quantized(trial: Trial, form: str) -> Path:
    """By onnxruntime, per channel, with the types that it is fastest with on x86."""

    def fill(folder: Path) -> None:
        from onnxruntime import quantization as q

        model, path = onnx.load(trial.folder / "model.onnx"), folder / "model.onnx"
        if max(x.version for x in model.opset_import if not x.domain) < _PER_CHANNEL_OPSET:
            model = onnx.version_converter.convert_version(model, _PER_CHANNEL_OPSET)
        if form == "dynamic":
            q.quantize_dynamic(model, path, per_channel=True)
        else:
            options = {"per_channel": True, "activation_type": q.QuantType.QUInt8}
            try:
                q.quantize_static(model, path, _calibration(trial), q.QuantFormat[form], **options)
            except ValueError:  # it can't do some convolutions per channel
                options["per_channel"] = False
                source = trial.folder / "model.onnx"
                q.quantize_static(source, path, _calibration(trial), q.QuantFormat[form], **options)

    key = digest("quantized", trial.folder.name, form, version("onnxruntime"))
    return cached(key, fill) / "model.onnx"


def _error(trial: Trial, call: Call) -> float:
    """The root mean square, as a share of the float model's outputs."""
    actual, expected = np.hstack([[x.ravel(), y.ravel()] for _, _, x, y in trial.results(call)])
    finite = np.isfinite(actual)  # quantizing can give a logarithm a zero
    return np.linalg.norm((actual - expected)[finite]) / np.linalg.norm(expected[finite])


def _kilobytes(file: ModelFile) -> str:
    return f"{library_of(file).stat().st_size / 1024:,.0f}"


@main.command("files")
@model_arguments
@click.option("--build-only", is_flag=True, help="Fill the cache, and time nothing.")
def time_files(files: list[ModelFile], build_only: bool) -> None:
    """Each model, quantized in each of onnxruntime's forms, beside onnxruntime on that file."""
    logging.disable(logging.WARNING)
    rows, ratios = [], {}
    for file, trial in ((file, prepare(file)) for file in files):
        for form in FORMS:
            title = f"{file.name}, {form}"
            try:
                path = quantized(trial, form)
                peer = onnx_runtime(trial, str(path))
                peer_error = _error(trial, peer)
            except Exception as error:  # its errors have no common base but this
                click.echo(f"onnxruntime can't make or run {title}: {error!s:.150}", err=True)
                continue
            own = ModelFile(path, states=file.states)
            call = ours.bound(ours.compiled(own), trial)
            own_error, sizes = _error(trial, call), list(map(_kilobytes, (file, own)))
            if not own_error <= 2 * peer_error + 1e-4:
                raise SystemExit(f"{title} is off by {own_error:.2g}, not {peer_error:.2g}")
            if not build_only:
                pin(1)
                times = best_times({"ours": call.run, "onnxruntime": peer.run})
                ratios[title] = times["onnxruntime"] / times["ours"]
                speeds = (f"{x * 1e6:,.1f}" for x in times.values())
                errors = (f"{x:.3f}" for x in (own_error, peer_error))
                rows.append([title, *speeds, f"{ratios[title]:.2f}", *errors, *sizes])
    if rows:
        speed = [">mobilegemm, us", ">onnxruntime, us", ">Ratio"]
        print_table(["File", *speed, ">Our error", ">Its error", ">f32, KB", ">Ours, KB"], rows)
        worst = min(ratios, key=ratios.__getitem__)
        click.echo(
            f"== onnxruntime's time over ours: {statistics.geometric_mean(ratios.values()):.2f}x "
            f"over {len(ratios)} files; worst {ratios[worst]:.2f}x at {worst}"
        )


def _stage(file: ModelFile, option: Any, used: list[ModelFile], rows: Any) -> Any:
    """Runs with this precision, or with those that this error allows, and notes the model."""
    if isinstance(option, str):
        used.append(replace(file, precision=option))
    else:
        (x,) = read_model(file).graph.inputs
        calls = Calls([{x.name: row.reshape(x.shape)} for row in rows.astype("f")], "the sound")
        used.append(choose(file, calls, option).applied_to(file))
    return (denoisers.on_arm if option == "f16-compute" else denoisers.on_host)(used[-1])(rows)


@main.command("noise")
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("sound", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--max-error", "errors", type=float, multiple=True, help="Also the mix within this.")
def measure_noise(folder: Path, sound: Path, errors: Sequence[float]) -> None:
    """How far below the denoisers' float32 output each precision's noise is, at 16 kHz."""
    files, samples = (
        {x.name: x for x in models_in(folder)},
        soundfile.read(sound, dtype="float32")[0],
    )
    rows = []
    for name, (names, denoise) in denoisers.DENOISERS.items():
        own = [files[x] for x in names]
        plain = denoise(samples, *map(denoisers.on_host, own))
        for option in ("f16", "f16-compute", "int8", *errors):
            used = list[ModelFile]()
            noise = denoise(samples, *(partial(_stage, x, option, used) for x in own)) - plain
            precision = option if isinstance(option, str) else "int8"
            layers = [layer for file in used for layer in read_model(file).layers]
            work = sum(x.multiply_adds for x in layers if x.precision == precision)
            every = sum(read_model(file).graph.multiply_adds for file in own)
            decibels = 10 * np.log10((plain @ plain) / (noise @ noise))
            title = f"--precision {option}" if option == precision else f"--max-error {option}"
            rows.append([name, title, f"{work / every:.0%} {precision}", f"{decibels:.1f}"])
    print_table(["Model", "Option", "Multiply-adds", ">dB"], rows)


if __name__ == "__main__":
    with in_use():
        main()
