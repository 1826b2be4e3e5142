"""Measures what lower precision gains and loses.

python scripts/benchmark_precision.py files FOLDER [NAME ...]
"""

import logging
import statistics
from importlib.metadata import version
from pathlib import Path
from types import SimpleNamespace

import click
import numpy as np
import onnx
from benchmarks.harness import best_times, pin
from benchmarks.models import ours
from benchmarks.models.folders import model_arguments
from benchmarks.models.runtimes import Call, Trial, onnx_runtime
from benchmarks.models.trials import prepare

from mobilegemm.cli.output import print_table
from mobilegemm.recipes.model import ModelFile
from mobilegemm.runtime.compiling import library_of
from mobilegemm.toolchain.cache import cached, digest, in_use

FORMS = ("QDQ", "QOperator", "dynamic")
_PER_CHANNEL_OPSET = 13


@click.group(help=__doc__.splitlines()[0])
def main() -> None:
    pass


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
    pairs = [(x.astype(float), y.astype(float)) for _, _, x, y in trial.results(call)]
    return np.sqrt(
        sum(((x - y) ** 2).sum() for x, y in pairs) / sum((y**2).sum() for _, y in pairs)
    )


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
            if own_error > 2 * peer_error + 1e-4:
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


if __name__ == "__main__":
    with in_use():
        main()
