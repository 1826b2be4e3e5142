"""The compiler's stages, in order."""

import hashlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple
from weakref import WeakKeyDictionary

from mobilegemm.compiler import limits
from mobilegemm.compiler.frontends.onnx.file import OnnxFile
from mobilegemm.compiler.frontends.onnx.walk import Walk
from mobilegemm.compiler.frontends.ports import (
    ModelError,
    Ports,
    build_graph,
    input_shapes,
    likely_states,
)
from mobilegemm.compiler.graph import Graph
from mobilegemm.compiler.memory import Memory, plan_memory
from mobilegemm.compiler.passes.fuse import fuse
from mobilegemm.compiler.passes.layouts import choose_layouts, find_axes
from mobilegemm.compiler.passes.order import outputs_last
from mobilegemm.compiler.passes.place import place_copies
from mobilegemm.compiler.passes.states import order_updates, split_states
from mobilegemm.compiler.tiling import Machine
from mobilegemm.spec.model import ModelFile, file_digest

PASSES = (fuse, split_states, place_copies, outputs_last, order_updates)
"""Those that are the same for every machine."""


class Plan(NamedTuple):
    """A model for one kind of machine."""

    graph: Graph
    memory: Memory


@dataclass(frozen=True)
class Model:
    name: str
    graph: Graph
    digest: str
    """Of its files and its options."""
    files: tuple[Path, ...]
    input_shapes: dict[str, tuple[int, ...]]
    """Of the states and the constants too."""
    notes: tuple[str, ...]
    """On what was assumed."""
    likely_states: tuple[str, ...]
    _plans: dict[Machine, Plan] = field(default_factory=dict)

    def plan(self, machine: Machine) -> Plan:
        if machine not in self._plans:
            graph = choose_layouts(*find_axes(self.graph), machine)
            self._plans[machine] = Plan(graph, plan_memory(graph, machine.lanes))
        return self._plans[machine]


def read_ports(file: ModelFile) -> Ports:
    return OnnxFile(file.path).ports()


def _read(file: ModelFile) -> Model:
    source = OnnxFile(file.path)
    ports, walk = source.ports(), Walk(source, file)
    shapes, notes = input_shapes(file, ports, walk.deciding_inputs())
    try:
        graph = build_graph(file, ports, shapes, walk)
    except limits.LimitError as error:
        raise ModelError(file, [str(error)]) from None
    for rewrite in PASSES:
        graph = rewrite(graph)
    memory = plan_memory(graph, 1)
    if 4 * (memory.kept_size + memory.working_size) > limits.MOST_MEMORY_BYTES:
        raise ModelError(file, [f"it needs more than {limits.MOST_MEMORY_BYTES >> 20} MB to run"])
    files = (file.path, *sorted(source.data_files))
    digest = hashlib.sha256(repr((file.choices, *map(file_digest, files))).encode()).hexdigest()
    found = {buffer.name: buffer.shape for buffer in graph.outputs}
    inputs = [port._replace(shape=shapes[port.name]) for port in ports.inputs]
    states = likely_states(
        file, Ports(inputs, [x._replace(shape=found.get(x.name)) for x in ports.outputs])
    )
    return Model(file.name, graph, digest, files, shapes, tuple(notes), tuple(states))


_READ: WeakKeyDictionary[ModelFile, Model] = WeakKeyDictionary()


def read_model(file: ModelFile) -> Model:
    """Each `ModelFile` is read once, however many targets are built from it."""
    if file not in _READ:
        _READ[file] = _read(file)
    return _READ[file]
