"""GTCRN and DTLN from samples to samples, on this machine or on an emulated ARM core."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from mobilegemm.codegen.model.interface import library_interface
from mobilegemm.devices.qemu import Qemu
from mobilegemm.hardware.target import load_target
from mobilegemm.measure.jobs.job import Settings
from mobilegemm.measure.jobs.runner import open_runner
from mobilegemm.recipes.model import ModelFile
from mobilegemm.recipes.recipe import Options, Recipe
from mobilegemm.runtime.compiling import compiled
from mobilegemm.toolchain.build import build

Stage = Callable[[Any], Any]
"""Takes a model's input to its output, each with a row for every call."""
_BLOCK = 512


def on_host(file: ModelFile) -> Stage:
    model = compiled(file)
    shape = model.inputs[0].shape
    return lambda rows: np.array([model(x.reshape(shape)).ravel() for x in rows.astype("f")], float)


def on_arm(file: ModelFile) -> Stage:
    def stage(rows: Any) -> Any:
        (ports,), replies = library_interface((file,)).models, []
        (x,), (y,) = ports.inputs, ports.outputs
        built = build(Recipe(load_target("arm64-v8a"), Options(models=(file,))))
        with open_runner(Qemu(), built) as runner:
            job = runner.job(Settings("neon-fp16"))
            model = job.create("mg_model", "model", context=job.context())
            given, made = job.buffer(rows.astype("f").tobytes()), job.buffer(bytes(4 * y.size))
            for number in range(len(rows)):
                row = given._replace(offset=given.offset + 4 * x.size * number)
                job.call("mg_run", model=model, **{x.parameter: row, y.parameter: made})
                job.read(made, replies.append)
            if problem := runner.run([job], timeout=600)[0]:
                raise SystemExit(problem)
        return np.frombuffer(b"".join(replies), "f").reshape(len(rows), -1).astype(float)

    return stage


def _overlapped(blocks: Any, hop: int) -> Any:
    places = np.add.outer(hop * np.arange(len(blocks)), np.arange(_BLOCK))
    return np.bincount(places.ravel(), blocks.ravel())


def gtcrn(samples: Any, model: Stage) -> Any:
    hop, window = 256, np.sin(np.pi * np.arange(_BLOCK) / _BLOCK)
    spectra = np.fft.rfft(sliding_window_view(samples, _BLOCK)[::hop] * window)
    return _overlapped(np.fft.irfft(model(spectra.view(float)).view(complex)) * window, hop)


def dtln(samples: Any, masking: Stage, refining: Stage) -> Any:
    hop = 128
    spectra = np.fft.rfft(sliding_window_view(samples, _BLOCK)[::hop])
    return _overlapped(refining(np.fft.irfft(spectra * masking(np.abs(spectra)))), hop)


DENOISERS = {"GTCRN": (["gtcrn"], gtcrn), "DTLN": (["dtln1", "dtln2"], dtln)}
"""With the names of their models."""
