"""Finding the first node whose result differs from onnxruntime's.

The model is built again with its nodes' results as outputs, a batch of them at a time, and each
build runs on the device that failed.
"""

import itertools
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx

from mobilegemm.codegen.model.interface import library_interface
from mobilegemm.compiler.frontends.onnx.file import OnnxFile
from mobilegemm.compiler.frontends.onnx.walk import node_name
from mobilegemm.compiler.model import read_model
from mobilegemm.errors import InputError
from mobilegemm.measure.jobs.job import Settings
from mobilegemm.measure.jobs.runner import Runner, open_runner
from mobilegemm.measure.model.cases import ModelCheck
from mobilegemm.measure.model.expected import as_spectra, calls_in_file, whole_signal
from mobilegemm.measure.model.oracle import Frame, Oracle
from mobilegemm.recipes.model import ModelFile
from mobilegemm.toolchain.build import build

_BATCH = 150


def _exposing(
    check: ModelCheck, model: onnx.ModelProto, names: Sequence[str], path: Path
) -> ModelFile:
    """The model with these outputs, and with its states as ordinary inputs."""
    del model.graph.output[:]
    model.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, names))
    path.write_bytes(model.SerializeToString())
    shapes = read_model(check.file).input_shapes
    return ModelFile(path, check.file.name, shapes, check.file.constants, precision="f32")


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
    check = ModelCheck(file, signature, Oracle(file, read_model(file).input_shapes), frames)
    with open_runner(runner.device, build(replace(runner.build.recipe, options=options))) as own:
        own.run([check.case().job(own.api, Settings(tier))])
    return (port.name for port in signature.outputs if port.name in check.wrong)


def first_different_node(runner: Runner, tier: str, check: ModelCheck) -> str:
    """A sentence about it."""
    model, frames = OnnxFile(check.file.path).self_contained(), _suspect_frames(check)
    makers = {name: node for node in model.graph.node for name in node.output if name}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "exposed.onnx")
        everything = _exposing(check, model, list(makers), path)
        results = Oracle(everything, everything.shapes).call(frames[0])
        names = [
            name
            for name, x in results.items()
            if isinstance(x, np.ndarray) and x.dtype.kind in "fib" and x.size
        ]
        for first in range(0, len(names), _BATCH):
            file = _exposing(check, model, names[first : first + _BATCH], path)
            try:
                name = next(_wrong_names(runner, tier, file, frames), None)
            except InputError as error:
                return f"The nodes can't be compared one by one: {error}"
            if name is not None:
                node = makers[name]
                return f"The first node that differs is {node_name(node)!r} ({node.op_type})."
    return (
        "No node differs when each is an output, so the error builds up from call to call, "
        f"or comes from fusing nodes{' or from the lower precision' * check.is_lowered}."
    )
