"""A model's calls as a case, through the function that an app calls."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from mobilegemm.codegen.model.interface import Port, Signature, library_interface
from mobilegemm.codegen.model.program import arithmetic_of
from mobilegemm.compiler.graph import Graph
from mobilegemm.compiler.model import read_model
from mobilegemm.compiler.sizes import evaluated, fixed
from mobilegemm.frameworks.litert import is_tflite
from mobilegemm.measure.jobs.job import Job, Pointer
from mobilegemm.measure.model.data import calls_of, sizes_of
from mobilegemm.measure.model.expected import expected_outputs
from mobilegemm.measure.model.interpreted import Spread, interpreted, largest, spreads
from mobilegemm.measure.model.litert import LiteRtOracle
from mobilegemm.measure.model.loss import distance, share
from mobilegemm.measure.model.oracle import Frame, OnnxOracle, Oracle
from mobilegemm.measure.model.rounded import rounded
from mobilegemm.measure.verifying.case import Case
from mobilegemm.recipes.model import ModelFile
from mobilegemm.recipes.recipe import Options
from mobilegemm.reference.expected import Expected
from mobilegemm.user_input.arguments import Array

_FILLERS: dict[str, Any] = {"f": np.nan, "b": False}
MOST_BUFFERS = 900
SPREADS = 3
"""A result may be off by so many times what the roundings near ties were seen to change."""
_RIVAL_SPREADS = 2
"""Or by so many times what the oracle's own kernels differ by, and one step."""
_ByCall = dict[int, Array]
_Reader = Callable[[Port, Mapping[int, Sequence[int]], bytes], str | None]
"""Takes a port, its shape in some calls, and their results. Says what is wrong, if anything is."""


def oracle_for(file: ModelFile, shapes: Mapping[str, Any]) -> Oracle:
    return (LiteRtOracle if is_tflite(file.path) else OnnxOracle)(file, shapes)


def _exact(file: ModelFile) -> ModelFile:
    """With no precision asked for, and with floats for any bytes that its float layers store."""
    plain = file.in_float32
    narrow = any(layer.precision == "int8" for layer in read_model(plain).layers)
    return replace(plain, precision="f32") if narrow else plain


@dataclass
class ModelCheck:
    """Some frames of one model, with what its oracle makes of them.

    Below float32, the library must give what NumPy makes of the rounded model instead. That in turn
    counts only if the same model in float32 gives what the oracle does.
    """

    file: ModelFile
    signature: Signature
    oracle: Oracle
    frames: list[Frame]
    source: str = "drawn inputs"
    errors: dict[str, float] = field(default_factory=dict)
    """The largest that any job has met in each output, as a share of its largest value."""
    wrong: set[str] = field(default_factory=set)
    """The outputs and states in which a job has met a wrong value."""
    first_wrong: int | None = None
    """The earliest frame in which a job met a wrong output."""

    def __post_init__(self) -> None:
        self.ports = [*self.signature.outputs]
        self._sources = {**self.oracle.variables, **self.file.states}
        self.ports += [port for port in self.signature.states if port.name in self._sources]
        self._original = self._results(self.oracle)
        self.leeway = self._oracles_own_spreads()
        self.scales = {
            port: max(map(largest, each.values()), default=0)
            for port, each in self._original.items()
        }
        exact = _exact(self.file)
        self.is_widened = exact.precision != self.file.in_float32.precision
        """Whether the oracle is more exact than the file, so that the errors include its own."""
        self._expected = self._original
        self.is_lowered = read_model(self.file).layers != read_model(exact).layers
        plain = self.reference = read_model(exact if self.is_lowered else self.file).graph
        self.spreads = spreads(plain, self.frames, self.oracle.coarse_ties)
        self._narrow_leeway(plain)
        if self.is_lowered and not any(
            itertools.starmap(self._problem, self._interpreted(plain).items())
        ):
            graph = self.reference = rounded(self.file)
            self._expected, self.spreads = self._interpreted(graph), spreads(graph, self.frames)
            self.leeway = {}

    def _name_in_file(self, port: Port) -> str:
        return self._sources[port.name] if port.kind == "state" else port.name

    def _results(self, oracle: Oracle) -> dict[Port, _ByCall]:
        results = expected_outputs(self.file, self.signature, oracle, self.frames)
        names = {port: self._name_in_file(port) for port in self.ports}
        return {
            port: {call: x[name] for call, x in enumerate(results) if name in x}
            for port, name in names.items()
        }

    def _oracles_own_spreads(self) -> dict[Port, Spread]:
        """Fixed-point kernels are a step off now and then, and later layers spread that."""
        found = {}
        for rival in self.oracle.rivals():
            for port, calls in self._results(rival).items():
                step = self.oracle.steps.get(self._name_in_file(port), 0)
                pairs = [(x, self._original[port][call]) for call, x in calls.items()]
                apart = Spread.of(pairs) if pairs else (0, 0)
                found[port] = Spread(*(step + _RIVAL_SPREADS * x for x in apart))
        return found

    def _narrow_leeway(self, graph: Graph) -> None:
        """The library gets no more of it than the same model in NumPy needs."""
        for port, calls in self._interpreted(graph).items() if self.leeway else ():
            pairs = [(x, self._original[port][call]) for call, x in calls.items()]
            needed, ties = (
                Spread.of(pairs) if pairs else (0, 0),
                self.spreads.get(port.name, (0, 0)),
            )
            each = zip(self.leeway[port], needed, ties, strict=True)
            self.leeway[port] = Spread(*(min(most, x + SPREADS * tie) for most, x, tie in each))

    def _interpreted(self, graph: Graph) -> dict[Port, _ByCall]:
        results = interpreted(graph, self.frames)
        return {
            port: {call: results[call][port.name] for call in calls if port.name in results[call]}
            for port, calls in self._original.items()
        }

    def _may_be_probabilities(self, port: Port) -> bool:
        return port.dtype.kind == "f" and all((x >= 0).all() for x in self._original[port].values())

    def rounding(self, port: Port) -> float:
        """How far floats alone may take this output or state from what is expected."""
        rounding = self.oracle.tolerance * self.scales[port] * (port.dtype.kind == "f")
        if rounding < self.oracle.sigmoid_error and self._may_be_probabilities(port):
            rounding = self.oracle.sigmoid_error
        return rounding

    def allowed(self, port: Port) -> Spread:
        """How far this output or state may be from what is expected."""
        ours, theirs = self.spreads.get(port.name, (0, 0)), self.leeway.get(port, (0, 0))
        pairs = zip(ours, theirs, strict=True)
        return Spread(*(self.rounding(port) + max(SPREADS * x, y) for x, y in pairs))

    def _problem(self, port: Port, actual: _ByCall) -> tuple[int, str] | None:
        """The first call that is wrong, and how."""
        allowed, expected = self.allowed(port), self._expected[port]
        pairs = {
            n: (x.astype(float), expected[n].astype(float))
            for n, x in actual.items()
            if n in expected
        }
        for call, (given, wanted) in pairs.items():
            if problem := Expected(wanted, allowed.most).mismatch(given):
                return call, f"in call {call + 1}: {problem}"
        # Roundings move a few values far, so a fault that moves them all a little could hide.
        if port.name in self.spreads and pairs and len(pairs) == len(expected):
            usual = Spread.of(pairs.values()).usual
            if usual > allowed.usual:
                return 0, f"is off by {usual:.2g} on average, and may be by {allowed.usual:.2g}"
        return None

    def _read(self, port: Port, shapes: Mapping[int, Sequence[int]], reply: bytes) -> str | None:
        """The reply holds some calls' results, one after another."""
        ends = list(itertools.accumulate(map(math.prod, shapes.values())))
        parts = zip(shapes.items(), np.split(np.frombuffer(reply, port.dtype), ends), strict=False)
        actual = {call: x.reshape(shape) for (call, shape), x in parts}
        if problem := self._problem(port, actual):
            call, words = problem
            self.wrong.add(port.name)
            self.first_wrong = min(call, call if self.first_wrong is None else self.first_wrong)
            return f"{port.kind} {port.name!r} {words}"
        is_exact = port.dtype.kind != "f" and not (self.spreads or self.is_lowered)
        if port.kind == "output" and self.scales[port] and not is_exact:
            original = self._original[port]
            apart = (distance(x, original[call]) for call, x in actual.items() if call in original)
            error = share(max(apart, default=0), self.scales[port])
            self.errors[port.name] = max(error, self.errors.get(port.name, 0))
        return None

    def _places(self, call: int) -> list[int]:
        sizes = zip(self.signature.sizes, sizes_of(self.signature, self.frames[call]), strict=True)
        return [size.allowed.index(value) for size, value in sizes]

    def add_calls(self, job: Job, model: Pointer, calls: Sequence[int], read: _Reader) -> None:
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
            job.read(buffers[port], partial(read, port, shapes[port]))

    def add_states(self, job: Job, model: Pointer, call: int, read: _Reader) -> None:
        """Reads those that the oracle shows, after that call."""
        for port in (port for port in self.ports if port.kind == "state"):
            size = port.size * port.dtype.itemsize
            values = job.buffer(bytes(size))
            job.call("mg_model_get_state", model=model, state=port.number, values=values, size=size)
            job.read(values, partial(read, port, {call: fixed(port.shape)}))

    def _script(
        self, count: int, prepare: Callable[[Job, Pointer], None], job: Job, _: object
    ) -> None:
        model, ports, calls = (
            job.create("mg_model", "model", context=job.context()),
            self.signature,
            range(count),
        )
        # With run-time sizes each call gets its own buffers, so that they end at a guard page.
        apart = ports.sizes and count * len(ports.inputs + ports.outputs) <= MOST_BUFFERS
        # Calls that carry no state go backward, so that the last, which is timed, is the largest.
        for group in (
            [[call] for call in calls[:: 1 if ports.states else -1]] if apart else [list(calls)]
        ):
            self.add_calls(job, model, group, self._read)
        self.add_states(job, model, count - 1, self._read)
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


def model_checks(options: Options, most: int | None = None) -> Sequence[ModelCheck]:
    """On the user's data if there is any. `most` limits the calls of those that aren't streamed."""
    oracles = {file: oracle_for(file, read_model(file).input_shapes) for file in options.models}
    signatures, checks = library_interface(options.models).models, []
    for file, ports, calls in zip(oracles, signatures, calls_of(options, oracles), strict=True):
        frames = calls.frames[: None if file.stream else most]
        checks.append(ModelCheck(file, ports, oracles[file], frames, calls.source))
    return checks
