"""The compiler's stages, in order."""

from __future__ import annotations

import hashlib
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple
from weakref import WeakKeyDictionary

from mobilegemm.compiler import limits
from mobilegemm.compiler.errors import LimitError, UnsupportedError
from mobilegemm.compiler.frontends.ports import (
    ModelError,
    Ports,
    advice,
    build_graph,
    likely_states,
)
from mobilegemm.compiler.frontends.problems import sentence
from mobilegemm.compiler.frontends.shapes import Shapes, input_shapes
from mobilegemm.compiler.frontends.tflite.file import TfliteFile
from mobilegemm.compiler.graph import Graph
from mobilegemm.compiler.memory import Memory, plan_memory
from mobilegemm.compiler.passes.bytes import pack_bytes, with_unsigned_inputs
from mobilegemm.compiler.passes.fuse import fuse
from mobilegemm.compiler.passes.gates import recognize_cells
from mobilegemm.compiler.passes.halves import with_half_inputs
from mobilegemm.compiler.passes.hoist import hoist
from mobilegemm.compiler.passes.layouts import choose_layouts, find_axes
from mobilegemm.compiler.passes.narrow import keep_narrow
from mobilegemm.compiler.passes.order import outputs_last, without_unread
from mobilegemm.compiler.passes.padding import before_padding
from mobilegemm.compiler.passes.place import place_copies
from mobilegemm.compiler.passes.precision import Layer, lower_precision
from mobilegemm.compiler.passes.reroll import reroll
from mobilegemm.compiler.passes.states import order_updates, split_states
from mobilegemm.compiler.passes.switches import with_switches
from mobilegemm.compiler.streaming.lengths import MORE_CALLS
from mobilegemm.compiler.streaming.rewrite import stream
from mobilegemm.compiler.streaming.spectra import with_samples
from mobilegemm.compiler.tiling.terms import Machine
from mobilegemm.frameworks.litert import is_tflite
from mobilegemm.recipes.model import ModelFile, file_digest

if TYPE_CHECKING:  # onnx takes half a second to import, and many builds have no use for it
    from mobilegemm.compiler.frontends.onnx.file import OnnxFile
    from mobilegemm.compiler.frontends.onnx.walk import Walk as OnnxWalk
    from mobilegemm.compiler.frontends.tflite.walk import Walk as TfliteWalk

    Source = OnnxFile | TfliteFile

PASSES = (
    pack_bytes,
    fuse,
    before_padding,
    recognize_cells,
    split_states,
    place_copies,
    outputs_last,
    order_updates,
)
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
    input_shapes: dict[str, tuple[int | range, ...]]
    """As the file's own model takes them, with the states and the constants."""
    notes: tuple[str, ...]
    """On what was assumed."""
    likely_states: tuple[str, ...]
    offline: dict[str, tuple[tuple[int, ...], int]]
    """For each output with the streamed axis, its shape per call and delay, before any STFT."""
    layers: tuple[Layer, ...]
    before_lowering: Graph
    """With every layer's weights still in float32."""

    _plans: dict[Machine, Plan] = field(default_factory=dict)

    @cached_property
    def in_halves(self) -> Graph:
        """For a machine with half arithmetic. It is `graph` itself if nothing would use that."""
        return with_half_inputs(self.graph)

    def plan(self, machine: Machine) -> Plan:
        if machine not in self._plans:
            graph = self.in_halves if machine.half_sums else self.graph
            graph = with_unsigned_inputs(graph) if machine.unsigned_bytes else graph
            graph = choose_layouts(*find_axes(graph), machine)
            self._plans[machine] = Plan(graph, plan_memory(graph, machine.lanes))
        return self._plans[machine]


def _opened(file: ModelFile) -> Source:
    if is_tflite(file.path):
        return TfliteFile(file.path)
    from mobilegemm.compiler.frontends.onnx.file import OnnxFile

    return OnnxFile(file.path)


def _walk(source: Source, file: ModelFile) -> OnnxWalk | TfliteWalk:
    if isinstance(source, TfliteFile):
        from mobilegemm.compiler.frontends.tflite.walk import Walk as TfliteWalk

        return TfliteWalk(source, file)
    from mobilegemm.compiler.frontends.onnx.walk import Walk as OnnxWalk

    return OnnxWalk(source, file)


def read_ports(file: ModelFile) -> Ports:
    return _opened(file).ports()


def _traced(file: ModelFile, source: Source) -> tuple[Graph, Shapes]:
    """If the first shapes don't suit the model, others that the options allow are tried."""
    ports, deciding = source.ports(), _walk(source, file).deciding_inputs()
    first = input_shapes(file, ports, deciding)
    # Sizes with the same range may have to be equal, and a streamed model may reach far back.
    others = (input_shapes(file, ports, deciding, longer).tied() for longer in (1, 16, 128))
    errors = []
    for shapes in {repr(shapes): shapes for shapes in (first, *others)}.values():
        try:
            return build_graph(
                file, ports, shapes.inputs, shapes.sizes, _walk(source, file)
            ), shapes
        except ModelError as error:
            errors.append(error)
        except LimitError as error:
            raise errors[-1] if errors else ModelError(file, [str(error)]) from None
    raise errors[0 if first.length_is_open else -1]


def _for_longer_signal(file: ModelFile, source: Source, shapes: Shapes) -> Graph | None:
    """None if the file fixes the length, by its inputs' shapes or by its nodes."""
    ports, longer = source.ports(), dict(shapes.inputs)
    for port in (port for port in ports.inputs if port.name in file.stream):
        (axis, frames), shape = file.stream[port.name], list(longer[port.name])
        if port.shape and isinstance(port.shape[axis], int):
            return None
        shape[axis] = int(shape[axis]) + MORE_CALLS * frames
        longer[port.name] = tuple(shape)
    try:
        return without_unread(build_graph(file, ports, longer, shapes.sizes, _walk(source, file)))
    except (ModelError, LimitError):
        return None


def _widened(layers: Sequence[Layer], quantized: Container[str]) -> Iterator[str]:
    """Notes on the layers that don't store their quantized weights as bytes."""
    for form, precisions in {"half floats": ("f16", "f16-compute"), "float32": ("f32",)}.items():
        if own := [x for x in layers if x.name in quantized and x.precision in precisions]:
            said = f"{sum(x.weights for x in own):,} quantized weights are stored as {form}"
            yield sentence(said, [x.name for x in own]) + "."


def _read(file: ModelFile) -> Model:
    source = _opened(file)
    (graph, shapes), ports = _traced(file, source), source.ports()
    quantized = set() if isinstance(source, TfliteFile) else source.quantized_nodes
    given = {
        name: tuple(shapes.sizes[n] if isinstance(n, str) else n for n in shape)
        for name, shape in shapes.inputs.items()
    }
    found = {buffer.name: buffer.shape for buffer in graph.outputs if not buffer.in_use}
    fixed_ports = Ports(
        [
            x._replace(shape=shapes.inputs[x.name])
            for x in ports.inputs
            if str not in map(type, shapes.inputs[x.name])
        ],
        [x._replace(shape=found.get(x.name, ())) for x in ports.outputs],
    )
    try:
        if file.stream:
            longer = _for_longer_signal(file, source, shapes)
            graph = stream(without_unread(graph), longer, file.stream, shapes.length_is_open)
        offline = {
            x.name: (x.shape, graph.delays[x.name]) for x in graph.outputs if x.name in graph.delays
        }
        graph = with_samples(graph, file.stft) if file.stft else graph
        exact = {x for x in quantized if file.precision_of(x) in ("f32", "f16")}
        before_lowering = keep_narrow(hoist(reroll(graph)), exact)
        graph, layers = lower_precision(before_lowering, file.precision_of)
        graph = with_switches(graph, file.switches) if file.switches else graph
    except (UnsupportedError, LimitError) as error:
        raise ModelError(file, str(error).splitlines()) from None
    for rewrite in PASSES:
        graph = rewrite(graph)
    running = {node for nest in graph.nests for node in nest.nodes}
    layers = [layer for layer in layers if layer.name in running]
    known = [layer.name for layer in layers]
    if unknown := [name for name in file.precisions if name not in known]:
        problem = "a precision is given for {!r}, which is not a layer; {}"
        raise ModelError(file, [problem.format(x, advice(x, "layer", known)) for x in unknown])
    memory = plan_memory(graph, 1)
    if 4 * (memory.kept_size + memory.working_size) > limits.MOST_MEMORY_BYTES:
        raise ModelError(file, [f"it needs more than {limits.MOST_MEMORY_BYTES >> 20} MB to run"])
    files = (file.path, *sorted(source.data_files))
    digest = hashlib.sha256(repr((file.choices, *map(file_digest, files))).encode()).hexdigest()
    states = () if file.stream else tuple(likely_states(file, fixed_ports))
    return Model(
        file.name,
        graph,
        digest,
        files,
        given,
        (*source.notes, *shapes.notes, *_widened(layers, quantized)),
        states,
        offline,
        tuple(layers),
        before_lowering,
    )


_READ: WeakKeyDictionary[ModelFile, Model] = WeakKeyDictionary()


def read_model(file: ModelFile) -> Model:
    """Each `ModelFile` is read once, however many targets are built from it."""
    if file not in _READ:
        _READ[file] = _read(file)
    return _READ[file]
