"""Finding the first node whose result differs from the oracle's.

The model is built again with its nodes' results as outputs, a batch of them at a time, and each
build runs on the device that failed.
"""

import itertools
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx

from mobilegemm.codegen.model.interface import library_interface
from mobilegemm.compiler.frontends.files import shown
from mobilegemm.compiler.frontends.onnx.file import OnnxFile
from mobilegemm.compiler.frontends.onnx.walk import node_name
from mobilegemm.compiler.model import read_model
from mobilegemm.errors import InputError
from mobilegemm.frameworks.litert import is_tflite
from mobilegemm.measure.jobs.job import Settings
from mobilegemm.measure.jobs.runner import Runner, open_runner
from mobilegemm.measure.model.cases import ModelCheck, oracle_for
from mobilegemm.measure.model.expected import as_spectra, calls_in_file, whole_signal
from mobilegemm.measure.model.litert import EditedFile
from mobilegemm.measure.model.oracle import Frame
from mobilegemm.recipes.model import ModelFile
from mobilegemm.toolchain.build import build

_BATCH = 150


_Writer = Callable[[Sequence[str]], bytes]
"""Gives a model's file with these outputs."""


def _onnx_results(path: Path) -> tuple[dict[str, str], _Writer]:
    """By a name for each node's result, words for that node."""
    model = OnnxFile(path).self_contained()

    def exposing(names: Sequence[str]) -> bytes:
        del model.graph.output[:]
        model.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, names))
        return bytes(model.SerializeToString())

    nodes = {name: node for node in model.graph.node for name in node.output if name}
    return {name: f"{node_name(x)!r} ({x.op_type})" for name, x in nodes.items()}, exposing


def _tflite_results(path: Path) -> tuple[dict[str, str], _Writer]:
    edited = EditedFile(path.read_bytes())

    def exposing(names: Sequence[str]) -> bytes:
        edited.give({name: int(name) for name in names})
        return edited.to_bytes()

    makers = edited.makers().items()
    return {str(place): f"{shown(name)!r} ({kind})" for place, (name, kind) in makers}, exposing


def _suspect_frames(check: ModelCheck) -> list[Frame]:
    """The frame before the first wrong one is there too, since its states may have been wrong."""
    file, last = check.file, check.first_wrong or 0
    frames = as_spectra(file, check.frames)
    if file.stream:
        return [whole_signal(file, frames[: calls_in_file(file) - 1])]
    stream = zip(frames, check.oracle.stream(frames), strict=True)
    chosen = itertools.islice(stream, max(last - 1, 0), last + 1)
    return [
        frame
        | {name: x.astype(np.float32) if x.dtype.kind == "f" else x for name, x in states.items()}
        for frame, (states, _) in chosen
    ]


def _wrong_names(runner: Runner, tier: str, file: ModelFile, frames: list[Frame]) -> Iterator[str]:
    options = replace(runner.build.recipe.options, models=(file,), aar=False)
    signature = library_interface(options.models).models[0]
    check = ModelCheck(file, signature, oracle_for(file, read_model(file).input_shapes), frames)
    with open_runner(runner.device, build(replace(runner.build.recipe, options=options))) as own:
        own.run([check.case().job(own.api, Settings(tier))])
    return (port.name for port in signature.outputs if port.name in check.wrong)


def first_different_node(runner: Runner, tier: str, check: ModelCheck) -> str:
    """A sentence about it."""
    original, frames = check.file, _suspect_frames(check)
    makers, write = (_tflite_results if is_tflite(original.path) else _onnx_results)(original.path)
    with tempfile.TemporaryDirectory() as folder:

        def exposing(names: Sequence[str]) -> ModelFile:
            """Its states are ordinary inputs."""
            (path := Path(folder, "exposed")).write_bytes(write(names))
            shapes = read_model(original).input_shapes
            return ModelFile(path, original.name, shapes, original.constants, precision="f32")

        everything = exposing(list(makers))
        results = oracle_for(everything, everything.shapes).call(frames[0])
        names = [
            name
            for name in makers
            if isinstance(x := results[name], np.ndarray) and x.size
            if x.dtype.kind in "fib" or x.dtype == np.uint8
        ]
        for first in range(0, len(names), _BATCH):
            file = exposing(names[first : first + _BATCH])
            try:
                name = next(_wrong_names(runner, tier, file, frames), None)
            except InputError as error:
                return f"The nodes can't be compared one by one: {error}"
            if name is not None:
                return f"The first node that differs is {makers[name]}."
    return (
        "No node differs when each is an output, so the error builds up from call to call, "
        f"or comes from fusing nodes{' or from the lower precision' * check.is_lowered}."
    )
