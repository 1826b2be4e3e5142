"""Checking a model that rounds one call at a time, each from given states.

A rounding that goes the other way then moves only its own call. Most calls have few or none, so
the best of them must agree far more closely than a whole run can.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from mobilegemm.codegen.model.interface import Port
from mobilegemm.measure.jobs.job import Job
from mobilegemm.measure.model.cases import MOST_BUFFERS, SPREADS, ModelCheck
from mobilegemm.measure.model.interpreted import each_call, first_states, usual_spreads
from mobilegemm.measure.model.loss import distance
from mobilegemm.measure.model.oracle import Frame
from mobilegemm.measure.verifying.case import Case

_FEWEST_CALLS, _MOST_CALLS = 3, 24


@dataclass
class Steps:
    check: ModelCheck
    starts: Mapping[int, Frame]
    """By call."""
    expected: Mapping[int, Frame]
    allowed: Mapping[Port, float]

    def _judge(self, errors: Mapping[Port, list[float]]) -> str | None:
        for port, each in errors.items():
            if each and (error := sorted(each)[(len(each) - 1) // 4]) > self.allowed[port]:
                self.check.wrong.add(port.name)
                return (
                    f"{port.kind} {port.name!r} is off by {error:.2g} or more in most calls, "
                    f"and may be by {self.allowed[port]:.2g}"
                )
        return None

    def _script(self, job: Job, _: object) -> None:
        model = job.create("mg_model", "model", context=job.context())
        errors: dict[Port, list[float]] = {port: [] for port in self.allowed}

        def note(call: int, port: Port, _: object, reply: bytes) -> None:
            if port in errors and (wanted := self.expected[call].get(port.name)) is not None:
                actual = np.frombuffer(reply, port.dtype)
                errors[port].append(distance(actual, wanted.ravel()))

        for call, start in self.starts.items():
            for port in self.check.signature.states:
                data = start[port.name].astype(port.dtype).tobytes()
                given = {"state": port.number, "values": job.buffer(data), "size": len(data)}
                job.call("mg_model_set_state", model=model, **given)
            self.check.add_calls(job, model, [call], partial(note, call))
            self.check.add_states(job, model, call, partial(note, call))
        job.read(job.buffer(), lambda _: self._judge(errors))
        job.operations *= len(self.starts)

    def case(self) -> Case:
        ports = self.check.signature
        return Case(f"{ports.name}, call by call", self._script, operations=2 * ports.multiply_adds)


def _by_oracle(check: ModelCheck, frames: list[Frame]) -> tuple[Sequence[Frame], Sequence[Frame]]:
    starts, results = zip(*check.oracle.stream(frames), strict=True)
    states = check.file.states.items()
    return starts, [x | {name: x[source] for name, source in states} for x in results]


def _by_numpy(check: ModelCheck, frames: list[Frame]) -> tuple[Sequence[Frame], Sequence[Frame]]:
    results = list(each_call(check.reference, frames))
    return [first_states(check.reference), *results], results


def steps_of(check: ModelCheck) -> Steps | None:
    """None if the model rounds nothing or has too few calls."""
    ports, file = check.signature, check.file
    buffers = len(ports.inputs) + len(ports.outputs) + 2 * len(ports.states)
    count = min(_MOST_CALLS, MOST_BUFFERS // buffers)
    frames = check.frames if file.stream else check.frames[:count]  # a stream starts with a delay
    calls = range(max(len(frames) - count, 0), len(frames))
    if not check.spreads or len(calls) < _FEWEST_CALLS:
        return None
    hidden = file.stream or file.stft or any(x.name not in file.states for x in ports.states)
    starts, results = (_by_numpy if check.is_lowered or hidden else _by_oracle)(check, frames)
    usual = usual_spreads(check.reference, [(frames[n], starts[n]) for n in calls])
    allowed = {
        x: check.rounding(x) + max(SPREADS * usual[x.name], check.leeway.get(x, (0, 0))[0])
        for x in check.ports
        if check.scales[x]
    }
    return Steps(check, {n: starts[n] for n in calls}, {n: results[n] for n in calls}, allowed)
