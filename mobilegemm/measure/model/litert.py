"""LiteRT on the user's own TFLite file. It shares no code with the compiler but the schema."""

from collections.abc import Callable, Mapping
from copy import copy
from typing import Any

import numpy as np

from mobilegemm.frameworks.litert import litert_module
from mobilegemm.measure.model.oracle import TOLERANCE, Frame, Oracle
from mobilegemm.recipes.model import ModelFile

_NEWEST_DEQUANTIZE = 6
_COARSE_TIES = 2**-5
"""A quantized LSTM has 12 bits after the point, where its output has 7."""


def _listed(vector: Any) -> list[Any]:
    return [] if vector is None else list(vector)


def _text(name: bytes | None) -> str:
    return (name or b"").decode(errors="backslashreplace")


def _scale(tensor: Any) -> float:
    """Of one step, or 0 if it is not quantized."""
    is_integer = tensor.type != litert_module("schema_py_generated").TensorType.FLOAT32
    return float(
        max(_listed(tensor.quantization and tensor.quantization.scale), default=0) * is_integer
    )


class EditedFile:
    """A model as objects, with only the signature that is compiled."""

    def __init__(self, data: bytes) -> None:
        self._schema = schema = litert_module("schema_py_generated")
        self.model = model = schema.ModelT.InitFromPackedBuf(data, 0)
        for buffer in (x for x in _listed(model.buffers) if x.offset > 1):
            buffer.data = np.frombuffer(data, np.uint8, buffer.size, buffer.offset)
            buffer.offset = buffer.size = 0
        for tensor in (x for graph in model.subgraphs for x in _listed(graph.tensors)):
            if tensor.quantization and len(_listed(tensor.shape)) == 1:
                # Old converters left a bias with its weights' axis, which LiteRT now refuses.
                tensor.quantization.quantizedDimension = 0
        signatures = _listed(model.signatureDefs)
        signatures.sort(key=lambda x: x.signatureKey != b"serving_default")
        old = signatures[0] if signatures else schema.SignatureDefT()
        self.graph = model.subgraphs[old.subgraphIndex]
        self.signature = schema.SignatureDefT(
            self._named(self.graph.inputs, old.inputs),
            self._named(self.graph.outputs, old.outputs),
            b"checked",
            old.subgraphIndex,
        )
        model.signatureDefs = [self.signature]
        self._kinds = {v: k for k, v in vars(schema.BuiltinOperator).items() if k.isupper()}

    def _named(self, places: Any, entries: Any) -> list[Any]:
        found: dict[str, int] = {}
        for place in dict.fromkeys(_listed(places)):
            names = [x.name for x in _listed(entries) if x.tensorIndex == place]
            for name in map(_text, names or [self.graph.tensors[place].name]):
                found[f"tensor_{place}" if not name or name in found else name] = place
        return [self._schema.TensorMapT(name, place) for name, place in found.items()]

    def kind(self, operator: Any) -> str:
        code = self.model.operatorCodes[operator.opcodeIndex]
        return str(self._kinds[max(code.builtinCode, code.deprecatedBuiltinCode)])

    def makers(self) -> dict[int, tuple[str, str]]:
        """The name and the operator of each real tensor that the main graph computes, in order."""
        types = self._schema.TensorType
        plain = (types.FLOAT32, types.INT8, types.UINT8, types.INT16, types.INT32, types.BOOL)
        return {
            int(n): (_text(self.graph.tensors[n].name).partition(";")[0], self.kind(x))
            for x in _listed(self.graph.operators)
            for n in _listed(x.outputs)
            if self.graph.tensors[n].type in plain and self.kind(x) != "DEQUANTIZE"
        }

    def give(self, outputs: Mapping[str, int]) -> None:
        self.graph.outputs = list(dict.fromkeys(outputs.values()))
        self.signature.outputs = [self._schema.TensorMapT(*pair) for pair in outputs.items()]

    def widen_weights(self) -> None:
        """Makes floats of the bytes in float layers, whose inputs LiteRT would otherwise round."""
        schema, types, codes = self._schema, self._schema.TensorType, self.model.operatorCodes
        number = schema.BuiltinOperator.DEQUANTIZE
        self.model.operatorCodes = [
            *_listed(codes),
            schema.OperatorCodeT(number, None, _NEWEST_DEQUANTIZE, number),
        ]
        for graph in self.model.subgraphs:
            widened = []
            for x in _listed(graph.operators):
                floats = [graph.tensors[n].type for n in _listed(x.outputs)] == [types.FLOAT32]
                x.inputs = _listed(x.inputs)
                for place, n in enumerate(x.inputs[1:] if floats else (), 1):
                    tensor = graph.tensors[n]
                    if n >= 0 and _scale(tensor) and self.kind(x) != "EMBEDDING_LOOKUP":
                        if tensor.type == types.UINT8:  # as TensorFlow 1 labelled signed bytes
                            tensor.type, tensor.quantization.zeroPoint = types.INT8, [0]
                        x.inputs[place] = len(graph.tensors)
                        graph.tensors.append(schema.TensorT(tensor.shape, types.FLOAT32))
                        widened.append(schema.OperatorT(len(codes), [n], [x.inputs[place]]))
            graph.operators = widened + _listed(graph.operators)

    def show_variables(self) -> dict[str, str]:
        """Adds an output for each resource's last value, if only the main graph assigns to any."""
        operators, places = _listed(self.graph.operators), dict[str, int]()
        if any(self.kind(x) in ("WHILE", "IF") for x in operators):
            return {}
        handles = {
            x.outputs[0]: x.builtinOptions for x in operators if self.kind(x) == "VAR_HANDLE"
        }
        for x in (x for x in operators if self.kind(x) == "ASSIGN_VARIABLE"):
            parts = (getattr(handles[x.inputs[0]], key, b"") for key in ("container", "sharedName"))
            places["/".join(map(_text, filter(None, parts)))] = int(x.inputs[1])
        shown = {name: f"\n{name}" for name in places}  # so that none is an output's name
        own = {x.name: x.tensorIndex for x in self.signature.outputs}
        self.give(own | {shown[name]: place for name, place in places.items()})
        return shown

    def fixed_point_memories(self) -> list[tuple[str, int]]:
        """Each recurrent operator that is quantized, with the type of its last variable."""
        return [
            (self.kind(x), kept[-1].type)
            for graph in self.model.subgraphs
            for x in _listed(graph.operators)
            if (
                kept := [
                    graph.tensors[n] for n in x.inputs if n >= 0 and graph.tensors[n].isVariable
                ]
            )
            if _scale(kept[-1])
        ]

    def step_of(self, place: int) -> float:
        """Of an output that is quantized, in its own units."""
        if _scale(self.graph.tensors[place]):
            return 1
        makers = (x for x in self.graph.operators if place in _listed(x.outputs))
        sources = (x.inputs[0] for x in makers if self.kind(x) == "DEQUANTIZE")
        return max((_scale(self.graph.tensors[n]) for n in sources), default=0)

    def to_bytes(self) -> bytes:
        import flatbuffers  # type: ignore[import-untyped]

        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), b"TFL3")
        return bytes(builder.Output())


class LiteRtOracle(Oracle):
    """With XNNPACK, as an app would run it."""

    name = "LiteRT"

    def __init__(self, file: ModelFile, shapes: Mapping[str, Any]) -> None:
        self._file, self._kernels, self.tolerance = file, "AUTO", TOLERANCE
        with self._failures():
            edited = EditedFile(file.path.read_bytes())
            edited.widen_weights()
            self.variables, memories = edited.show_variables(), edited.fixed_point_memories()
            if ("SVDF", litert_module("schema_py_generated").TensorType.INT8) in memories:
                raise ValueError("an SVDF with an int8 state is for TFLite Micro, and crashes it")
            self._content, signature = edited.to_bytes(), edited.signature
            given = self._fresh().get_input_details()
        self.outputs = [x.name for x in signature.outputs]
        self.steps = {x.name: edited.step_of(x.tensorIndex) for x in signature.outputs}
        self.coarse_ties = _COARSE_TIES * bool(memories)
        tensors = edited.graph.tensors
        self.signals = {x.name for x in signature.inputs if _scale(tensors[x.tensorIndex])}
        self._rounds = any(
            _scale(graph.tensors[n])
            for graph in edited.model.subgraphs
            for x in graph.operators
            for n in _listed(x.outputs)
        )
        self._take({name: x["dtype"] for name, x in given.items()}, shapes)

    def _fresh(self) -> Any:
        """With the variables at their start."""
        litert = litert_module("interpreter")
        return litert.Interpreter(
            model_content=self._content,
            num_threads=1,
            experimental_op_resolver_type=litert.OpResolverType[self._kernels],
        ).get_signature_runner()

    def _calls(self) -> Callable[[Frame], Frame]:
        runner = self._fresh()
        return lambda feed: runner(**feed)

    def rivals(self) -> list[Oracle]:
        plain = copy(self)
        plain._kernels = "BUILTIN_WITHOUT_DEFAULT_DELEGATES"
        return [plain] if self._rounds else []
