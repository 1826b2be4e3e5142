"""onnxruntime on the user's own file. It shares no code with the compiler, not even its reader."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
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
_TYPES = {"float": "float32", "double": "float64"}


class OracleError(RunError):
    """onnxruntime can't load the file, or refuses the inputs."""


@contextmanager
def _failures(path: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # its errors have no common base but this
        raise OracleError(f"onnxruntime can't run {path}: {error!s:.500}") from None


class Oracle:
    def __init__(self, file: ModelFile, shapes: Mapping[str, Any]) -> None:
        """`shapes` has those of the states and the constants."""
        # Its builds report their use to their maker unless this is set before they load.
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        import onnxruntime  # type: ignore[import-untyped]

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        # Its fusions have had faults of their own, and plain nodes are what the file means.
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        with _failures(file.path):
            self._session = onnxruntime.InferenceSession(
                file.path, options, ["CPUExecutionProvider"]
            )
        self._file, inputs = file, self._session.get_inputs()
        names = {x.name: x.type.removeprefix("tensor(").removesuffix(")") for x in inputs}
        self._types: dict[str, Any] = {name: _TYPES.get(kind, kind) for name, kind in names.items()}
        self.outputs = [output.name for output in self._session.get_outputs()]
        halves = "tensor(float16)" in {x.type for x in (*inputs, *self._session.get_outputs())}
        self.tolerance = HALF_TOLERANCE if halves else TOLERANCE
        self.start = {name: np.zeros(shapes[name], self._types[name]) for name in file.states}
        self._constants = {
            name: np.resize(value, shapes[name]) for name, value in file.constants.items()
        }

    def call(self, inputs: Frame) -> Frame:
        """Takes the states too, and gives every output."""
        feed = {
            name: np.asarray(x, self._types[name]) for name, x in (inputs | self._constants).items()
        }
        with _failures(self._file.path):
            return dict(zip(self.outputs, self._session.run(None, feed), strict=True))

    def stream(self, frames: Sequence[Frame]) -> Iterator[tuple[Frame, Frame]]:
        """For each frame, the states that it starts from and all its outputs."""
        states = self.start
        for frame in frames:
            outputs = self.call(frame | states)
            yield states, outputs
            states = {name: outputs[source] for name, source in self._file.states.items()}
