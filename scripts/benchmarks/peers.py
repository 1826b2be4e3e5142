"""Other runtimes, each on one thread with constant weights and its outputs bound beforehand."""

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import flatbuffers
import ncnn
import numpy as np
import onnx
import onnxruntime
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from numpy.typing import NDArray

from benchmarks.harness import Contender

Arrays = Mapping[str, NDArray[Any]]


def onnx_runtime(
    nodes: Sequence[onnx.NodeProto], inputs: Arrays, constants: Arrays, outputs: Arrays
) -> Contender:
    """Its result is the first of `outputs`, which it writes in place."""

    def described(arrays: Arrays) -> list[onnx.ValueInfoProto]:
        types = onnx.helper.np_dtype_to_tensor_dtype
        return [
            onnx.helper.make_tensor_value_info(name, types(array.dtype), array.shape)
            for name, array in arrays.items()
        ]

    weights = [onnx.numpy_helper.from_array(array, name) for name, array in constants.items()]
    graph = onnx.helper.make_graph(nodes, "peer", described(inputs), described(outputs), weights)
    opsets = [onnx.helper.make_opsetid("", 21), onnx.helper.make_opsetid("com.microsoft", 1)]
    model = onnx.helper.make_model(graph, opset_imports=opsets, ir_version=10)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    binding = session.io_binding()
    for bind, arrays in ((binding.bind_input, inputs), (binding.bind_output, outputs)):
        for name, array in arrays.items():
            bind(name, "cpu", 0, array.dtype.type, array.shape, array.ctypes.data)
    bound = [*outputs.values(), *inputs.values()]
    return Contender(lambda: session.run_with_iobinding(binding), lambda: bound[0])


class LiteTensor(NamedTuple):
    array: NDArray[Any]
    scale: Sequence[float] = ()
    zero_point: Sequence[int] = ()


def litert_dense_file(
    x: LiteTensor, weight: LiteTensor, bias: LiteTensor | None, y: LiteTensor
) -> bytes:
    """A model of one FULLY_CONNECTED."""
    tensors, buffers = [], [schema.BufferT()]
    for given in (x, y, weight, *([bias] if bias else [])):
        tensor = schema.TensorT()
        tensor.shape = list(given.array.shape)
        tensor.type = getattr(schema.TensorType, given.array.dtype.name.upper())
        if len(given.scale):
            tensor.quantization = schema.QuantizationParametersT()
            tensor.quantization.scale = list(given.scale)
            tensor.quantization.zeroPoint = list(given.zero_point)
        if given is weight or given is bias:
            tensor.buffer = len(buffers)
            buffers.append(schema.BufferT())
            buffers[-1].data = np.frombuffer(given.array.tobytes(), np.uint8)
        tensors.append(tensor)

    code, operator, graph = schema.OperatorCodeT(), schema.OperatorT(), schema.SubGraphT()
    code.builtinCode = code.deprecatedBuiltinCode = schema.BuiltinOperator.FULLY_CONNECTED
    operator.inputs, operator.outputs = [0, 2, 3 if bias else -1], [1]
    operator.builtinOptionsType = schema.BuiltinOptions.FullyConnectedOptions
    operator.builtinOptions = schema.FullyConnectedOptionsT()
    graph.tensors, graph.operators, graph.inputs, graph.outputs = tensors, [operator], [0], [1]
    model = schema.ModelT()
    model.version, model.operatorCodes, model.subgraphs, model.buffers = 3, [code], [graph], buffers
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


def litert_dense(
    x: LiteTensor, weight: LiteTensor, bias: LiteTensor | None, y: LiteTensor
) -> Contender:
    """It runs on XNNPACK. Copying the input in and the output out is not timed."""
    interpreter = Interpreter(model_content=litert_dense_file(x, weight, bias, y), num_threads=1)
    interpreter.allocate_tensors()
    interpreter.set_tensor(0, x.array)
    return Contender(interpreter.invoke, lambda: interpreter.get_tensor(1))


NCNN_FLOAT32 = bytes(4)
"""The tag before each float32 weight array of an ncnn model."""


def ncnn_net(layers: str, weights: bytes) -> Any:
    """A network that keeps its floats in full float32."""
    net = ncnn.Net()
    net.opt.num_threads = 1
    net.opt.use_fp16_storage = net.opt.use_fp16_packed = net.opt.use_fp16_arithmetic = False
    with tempfile.TemporaryDirectory() as folder:
        graph, model = Path(folder, "net.param"), Path(folder, "net.bin")
        graph.write_text(f"7767517\n{layers}")
        model.write_bytes(weights)
        net.load_param(str(graph))
        net.load_model(str(model))
    return net


def ncnn_layer(kind: str, parameters: str, weights: bytes, x: NDArray[np.float32]) -> Contender:
    """A network of one layer."""
    net = ncnn_net(f"2 2\nInput in 0 1 x\n{kind} layer 1 1 x y {parameters}\n", weights)
    mat = ncnn.Mat(x).clone()

    def run() -> Any:
        extractor = net.create_extractor()
        extractor.input("x", mat)
        return extractor.extract("y")[1]

    return Contender(run, lambda: np.array(run()))
