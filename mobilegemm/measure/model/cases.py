"""A model's calls as a case, through the function that an app calls."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from mobilegemm.codegen.model.interface import Port, Signature, library_interface
from mobilegemm.compiler.model import read_model
from mobilegemm.measure.case import Case
from mobilegemm.measure.job import Job, Pointer
from mobilegemm.measure.model.data import drawn_frames, given_frames
from mobilegemm.measure.model.oracle import Frame, Oracle
from mobilegemm.reference.expected import Expected
from mobilegemm.spec.checks import Array
from mobilegemm.spec.model import ModelFile
from mobilegemm.spec.recipe import Options

_USUAL_FRAMES, _FRAMES_WITHOUT_STATE = 100, 3
_USUAL_WORK = 60_000_000
"""Multiply-adds in the frames that are drawn by default, which an emulator does in a few seconds."""


def largest(values: Array) -> float:
    """The largest size among those that are finite."""
    sizes = np.abs(values.astype(np.float64))
    return float(sizes[np.isfinite(sizes)].max(initial=0))


@dataclass
class ModelCheck:
    """Some frames of one model, with what onnxruntime makes of them."""

    file: ModelFile
    signature: Signature
    oracle: Oracle
    frames: list[Frame]
    errors: dict[str, float] = field(default_factory=dict)
    """The largest that any job has met in each output, as a share of that output's largest value."""
    wrong: set[str] = field(default_factory=set)
    """The outputs and states in which a job has met a wrong value."""
    first_wrong: int | None = None
    """The earliest frame in which a job met a wrong output."""

    def __post_init__(self) -> None:
        outputs = [outputs for _, outputs in self.oracle.stream(self.frames)]
        self._expected = {
            p.name: np.stack([x[p.name] for x in outputs]) for p in self.signature.outputs
        }
        self._final_states = {
            name: outputs[-1][source] for name, source in self.file.states.items()
        }

    def _compare(self, port: Port, expected: Array, scale: float, reply: bytes) -> str | None:
        """The first axis is of frames."""
        actual = np.frombuffer(reply, port.dtype).reshape(len(expected), *port.shape)
        if port.dtype.kind != "f":
            actual, expected, scale = actual.astype(np.int64), expected.astype(np.int64), 0
        wanted = Expected(expected.astype(np.float64), self.oracle.tolerance * scale)
        problem = wanted.mismatch(actual)
        self.wrong |= {port.name} if problem else set()
        if actual.shape != expected.shape:
            self.first_wrong = 0
        elif problem:
            wrong = (
                n
                for n, x in enumerate(actual)
                if wanted._replace(values=wanted.values[n]).mismatch(x)
            )
            frame = next(wrong) if port.kind == "output" else len(self.frames) - 1
            self.first_wrong = min(frame, frame if self.first_wrong is None else self.first_wrong)
        elif scale and port.kind == "output":
            with np.errstate(invalid="ignore"):
                error = largest(actual - wanted.values) / scale
            self.errors[port.name] = max(error, self.errors.get(port.name, 0))
        return problem and f"{port.kind} {port.name!r}, by call and then place: {problem}"

    def _script(
        self, count: int, prepare: Callable[[Job, Pointer], None], job: Job, _: object
    ) -> None:
        model, ports = job.create("mg_model", "model", context=job.context()), self.signature
        inputs = {
            p: np.stack([frame[p.name] for frame in self.frames[:count]]) for p in ports.inputs
        }
        filler: dict[str, Any] = {"f": np.nan, "b": False}
        outputs = {
            p: np.full((count, *p.shape), filler.get(p.dtype.kind, 99), p.dtype)
            for p in ports.outputs
        }
        buffers = {port: job.buffer(array.tobytes()) for port, array in (inputs | outputs).items()}
        for frame in range(count):
            arguments = {
                port.parameter: buffer._replace(offset=frame * port.size * port.dtype.itemsize)
                for port, buffer in buffers.items()
            }
            job.main_call(ports.function, model=model, **arguments)
        for port in ports.outputs:
            expected = self._expected[port.name]
            job.read(
                buffers[port], partial(self._compare, port, expected[:count], largest(expected))
            )
        for port in ports.states if count == len(self.frames) else ():
            size, expected = port.size * port.dtype.itemsize, self._final_states[port.name]
            values = job.buffer(bytes(size))
            job.call("mg_model_get_state", model=model, state=port.number, values=values, size=size)
            job.read(values, partial(self._compare, port, expected[None], largest(expected)))
        job.operations *= count
        prepare(job, model)

    def case(
        self, count: int = 0, prepare: Callable[[Job, Pointer], None] = lambda job, model: None
    ) -> Case:
        """On the first frames, or on all. `prepare` adds calls that come before any timing."""
        script = partial(self._script, min(count or len(self.frames), len(self.frames)), prepare)
        return Case(self.signature.name, script, operations=2 * self.signature.multiply_adds)


def _frames_to_draw(signature: Signature) -> int:
    most = _USUAL_FRAMES if signature.states else _FRAMES_WITHOUT_STATE
    return max(
        min(most, _USUAL_WORK // (signature.multiply_adds + 1)), 1 + 2 * bool(signature.states)
    )


def model_checks(options: Options) -> Sequence[ModelCheck]:
    """On the user's data if there is any."""
    signatures, checks = library_interface(options.models).models, []
    names = list(dict.fromkeys(port.name for each in signatures for port in each.inputs))
    for file, signature in zip(options.models, signatures, strict=True):
        oracle = Oracle(file, read_model(file).input_shapes)
        if options.data:
            frames = given_frames(options.data, signature.inputs, names)[: options.frames]
        else:
            frames = drawn_frames(
                oracle, signature.inputs, options.frames or _frames_to_draw(signature)
            )
        checks.append(ModelCheck(file, signature, oracle, frames))
    return checks
