"""Another runtime on the user's own file. It shares no code with the compiler, nor its reader."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from mobilegemm.errors import RunError
from mobilegemm.recipes.model import ModelFile
from mobilegemm.user_input.arguments import Array

Frame = dict[str, Array]
"""The arrays of one call, by name."""

TOLERANCE = 1e-4
"""Of each output's largest value."""
HALF_TOLERANCE = 2e-2
"""For a float16 file, which onnxruntime rounds at every node and we run in float32."""
_BYTE_PRODUCTS = re.compile(rb"(QLinear(Conv|MatMul)|QGemm|(Conv|MatMul)Integer|DynamicQuantize)")
"""Operators' names, which stand as plain text in a file."""
_SIGMOID_ERROR = 2e-7
"""onnxruntime's is a half plus a fraction, and so is off by up to 1.4e-7 in the lower tail."""
_TYPES = {"float": "float32", "double": "float64"}


class OracleError(RunError):
    """The other runtime can't load the file, or refuses the inputs."""


class Oracle(ABC):
    name: str
    outputs: list[str]
    tolerance: float
    steps: Mapping[str, float] = {}
    """For each output that it computes in fixed point, the size of one step."""
    variables: Mapping[str, str] = {}
    """For each state that the file itself keeps, the extra output that shows it."""
    coarse_ties: float = 0
    """Of a step, how near a tie its kernels may round the other way, if floats wouldn't."""
    signals: Container[str] = ()
    """The integer inputs that stand for real numbers."""
    sigmoid_error: float = 0
    """How far its Sigmoid is from the true one, however near 0 that is, if the file has any."""
    _file: ModelFile

    @contextmanager
    def _failures(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # its errors have no common base but this
            raise OracleError(f"{self.name} can't run {self._file.path}: {error!s:.500}") from None

    def _take(self, types: Mapping[str, Any], shapes: Mapping[str, Any]) -> None:
        """`shapes` has those of the states and the constants."""
        self._types, file = types, self._file
        self.start = {name: np.zeros(shapes[name], types[name]) for name in file.states}
        self._constants = {
            name: np.resize(value, shapes[name]) for name, value in file.constants.items()
        }

    @abstractmethod
    def _calls(self) -> Callable[[Frame], Frame]:
        """Runs calls one after another, with whatever the file itself keeps between them."""

    def rivals(self) -> list["Oracle"]:
        """The same runtime with other kernels, if those round in another way."""
        return []

    def _call(self, run: Callable[[Frame], Frame], inputs: Frame) -> Frame:
        feed = {
            name: np.asarray(x, self._types[name]) for name, x in (inputs | self._constants).items()
        }
        with self._failures():
            return run(feed)

    def call(self, inputs: Frame) -> Frame:
        """A first call. It takes the states too, and gives every output."""
        return self._call(self._calls(), inputs)

    def stream(self, frames: Sequence[Frame]) -> Iterator[tuple[Frame, Frame]]:
        """For each frame, the states that it starts from and all its outputs."""
        states, run = self.start, self._calls()
        for frame in frames:
            outputs = self._call(run, frame | states)
            yield states, outputs
            states = {name: outputs[source] for name, source in self._file.states.items()}


class OnnxOracle(Oracle):
    name = "onnxruntime"

    def __init__(self, file: ModelFile, shapes: Mapping[str, Any]) -> None:
        # Its builds report their use to their maker unless this is set before they load.
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        import onnxruntime  # type: ignore[import-untyped]

        self._file, options = file, onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        # Its fusions have had faults of their own, and plain nodes are what the file means.
        levels = onnxruntime.GraphOptimizationLevel
        options.graph_optimization_level = levels.ORT_DISABLE_ALL
        content = file.path.read_bytes()
        self.sigmoid_error = _SIGMOID_ERROR * (b"Sigmoid" in content)
        if _BYTE_PRODUCTS.search(content):
            # On x86 without VNNI they saturate, unless a rewrite of this level makes them unsigned.
            options.graph_optimization_level = levels.ORT_ENABLE_EXTENDED
            options.add_session_config_entry("session.x64quantprecision", "1")
        with self._failures():
            self._session = onnxruntime.InferenceSession(
                file.path, options, ["CPUExecutionProvider"]
            )
        inputs = self._session.get_inputs()
        names = {x.name: x.type.removeprefix("tensor(").removesuffix(")") for x in inputs}
        self.outputs = [output.name for output in self._session.get_outputs()]
        halves = "tensor(float16)" in {x.type for x in (*inputs, *self._session.get_outputs())}
        self.tolerance = HALF_TOLERANCE if halves else TOLERANCE
        self._take({name: _TYPES.get(kind, kind) for name, kind in names.items()}, shapes)

    def _calls(self) -> Callable[[Frame], Frame]:
        return lambda feed: dict(zip(self.outputs, self._session.run(None, feed), strict=True))
