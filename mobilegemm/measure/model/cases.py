"""A model's calls as a case, through the function that an app calls."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from mobilegemm.codegen.model.interface import Port, Signature, library_interface
from mobilegemm.codegen.model.program import arithmetic_of
from mobilegemm.compiler.model import read_model
from mobilegemm.compiler.sizes import evaluated, fixed
from mobilegemm.measure.jobs.job import Job, Pointer
from mobilegemm.measure.model.data import drawn_frames, given_frames, sizes_of
from mobilegemm.measure.model.expected import calls_in_file, expected_outputs
from mobilegemm.measure.model.oracle import Frame, Oracle
from mobilegemm.measure.verifying.case import Case
from mobilegemm.recipes.model import ModelFile
from mobilegemm.recipes.recipe import Options
from mobilegemm.reference.expected import Expected
from mobilegemm.user_input.arguments import Array

_USUAL_FRAMES, _FRAMES_WITHOUT_STATE, _SIZES_DRAWN = 100, 3, 24
_FILLERS: dict[str, Any] = {"f": np.nan, "b": False}
_MOST_BUFFERS = 900
_USUAL_WORK = 60_000_000
"""Multiply-adds in the frames drawn by default, which an emulator does in a few seconds."""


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
    """The largest that any job has met in each output, as a share of its largest value."""
    wrong: set[str] = field(default_factory=set)
    """The outputs and states in which a job has met a wrong value."""
    first_wrong: int | None = None
    """The earliest frame in which a job met a wrong output."""

    def __post_init__(self) -> None:
        self._expected = expected_outputs(self.file, self.signature, self.oracle, self.frames)
        self._scales = {
            name: max((largest(x[name]) for x in self._expected if name in x), default=0)
            for name in self.oracle.outputs
        }

    def _compare(self, port: Port, call: int, name: str, actual: Array) -> str | None:
        """With the file's output of this name."""
        if name not in self._expected[call]:
            return None
        expected, scale = self._expected[call][name], self._scales[name] * (port.dtype.kind == "f")
        wanted = Expected(expected.astype(np.float64), self.oracle.tolerance * scale)
        if problem := wanted.mismatch(actual.astype(np.float64)):
            self.wrong.add(port.name)
            self.first_wrong = min(call, call if self.first_wrong is None else self.first_wrong)
            return f"{port.kind} {port.name!r} in call {call + 1}: {problem}"
        if scale and port.kind == "output":
            with np.errstate(invalid="ignore"):
                error = largest(actual - wanted.values) / scale
            self.errors[port.name] = max(error, self.errors.get(port.name, 0))
        return None

    def _read(
        self, port: Port, name: str, shapes: Mapping[int, Sequence[int]], reply: bytes
    ) -> str | None:
        """The reply holds some calls' results, one after another."""
        ends = list(itertools.accumulate(map(math.prod, shapes.values())))
        parts = zip(shapes.items(), np.split(np.frombuffer(reply, port.dtype), ends), strict=False)
        problems = (self._compare(port, call, name, x.reshape(shape)) for (call, shape), x in parts)
        return next(filter(None, problems), None)

    def _places(self, call: int) -> list[int]:
        sizes = zip(self.signature.sizes, sizes_of(self.signature, self.frames[call]), strict=True)
        return [size.allowed.index(value) for size, value in sizes]

    def _add_calls(self, job: Job, model: Pointer, calls: Sequence[int]) -> None:
        """These share one buffer for each array."""
        ports, places = self.signature, {call: self._places(call) for call in calls}
        shapes = {
            p: {n: [evaluated(x, at) for x in p.shape] for n, at in places.items()}
            for p in ports.outputs
        }
        arrays = {p: [self.frames[call][p.name] for call in calls] for p in ports.inputs}
        for port, each in shapes.items():
            arrays[port] = [
                np.full(x, _FILLERS.get(port.dtype.kind, 99), port.dtype) for x in each.values()
            ]
        buffers = {
            port: job.buffer(b"".join(x.tobytes() for x in each)) for port, each in arrays.items()
        }
        for number, call in enumerate(calls):
            sizes = dict(zip(ports.size_names, sizes_of(ports, self.frames[call]), strict=True))
            job.main_call(
                ports.function, model=model, **sizes, **{p.parameter: x for p, x in buffers.items()}
            )
            buffers = {
                p: x._replace(offset=x.offset + arrays[p][number].nbytes)
                for p, x in buffers.items()
            }
        for port in ports.outputs:
            job.read(buffers[port], partial(self._read, port, port.name, shapes[port]))

    def _script(
        self, count: int, prepare: Callable[[Job, Pointer], None], job: Job, _: object
    ) -> None:
        model, ports, calls = (
            job.create("mg_model", "model", context=job.context()),
            self.signature,
            range(count),
        )
        # With run-time sizes each call gets its own buffers, so that they end at a guard page.
        apart = ports.sizes and count * len(ports.inputs + ports.outputs) <= _MOST_BUFFERS
        # Calls that carry no state go backward, so that the last, which is timed, is the largest.
        for group in (
            [[call] for call in calls[:: 1 if ports.states else -1]] if apart else [list(calls)]
        ):
            self._add_calls(job, model, group)
        for port in (port for port in ports.states if port.name in self.file.states):
            size, source = port.size * port.dtype.itemsize, self.file.states[port.name]
            values = job.buffer(bytes(size))
            job.call("mg_model_get_state", model=model, state=port.number, values=values, size=size)
            job.read(values, partial(self._read, port, source, {count - 1: fixed(port.shape)}))
        job.operations *= count
        prepare(job, model)

    def case(
        self, count: int = 0, prepare: Callable[[Job, Pointer], None] = lambda job, model: None
    ) -> Case:
        """On the first frames, or on all. `prepare` adds calls that come before any timing."""
        script = partial(self._script, min(count or len(self.frames), len(self.frames)), prepare)
        work, kind = (
            2 * self.signature.multiply_adds,
            arithmetic_of(read_model(self.file).graph.nests),
        )
        return Case(self.signature.name, script, operations=work, arithmetic=kind)


def _frames_to_draw(file: ModelFile, signature: Signature) -> int:
    affordable = _USUAL_WORK // (signature.multiply_adds + 1)
    if file.stream:
        # A window must fill before anything can be checked,
        # and a signal can't outlast the file's input.
        return calls_in_file(file) + (0 if read_model(file).offline else _FRAMES_WITHOUT_STATE)
    if signature.states:
        return max(min(_USUAL_FRAMES, affordable), _FRAMES_WITHOUT_STATE)
    if signature.sizes:
        return max(min(_SIZES_DRAWN, 4 * affordable), _FRAMES_WITHOUT_STATE + 2)
    return max(min(_FRAMES_WITHOUT_STATE, affordable), 1)


def model_checks(options: Options) -> Sequence[ModelCheck]:
    """On the user's data if there is any."""
    signatures, checks = library_interface(options.models).models, []
    names = list(dict.fromkeys(port.name for each in signatures for port in each.inputs))
    for file, signature in zip(options.models, signatures, strict=True):
        oracle = Oracle(file, read_model(file).input_shapes)
        if options.data:
            frames = given_frames(options.data, signature, names)[: options.frames]
        else:
            frames = drawn_frames(
                file, signature, oracle, options.frames or _frames_to_draw(file, signature)
            )
        checks.append(ModelCheck(file, signature, oracle, frames))
    return checks
