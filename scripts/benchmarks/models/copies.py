"""A model several times over, to see how the cost of a build grows."""

from pathlib import Path

import numpy as np
import onnx
import tomli_w
from onnx import compose, numpy_helper

from mobilegemm.recipes.model import ModelFile, shape_text


def _with_other_weights(graph: onnx.GraphProto, factor: float) -> onnx.GraphProto:
    """Or the library would store them once for all the copies."""
    for tensor in graph.initializer:
        if tensor.data_type == onnx.TensorProto.FLOAT and np.prod(tensor.dims) > 4:
            scaled = numpy_helper.to_array(tensor) * np.float32(factor)
            tensor.CopyFrom(numpy_helper.from_array(scaled, tensor.name))
    return graph


def write_copies(file: ModelFile, count: int, folder: Path) -> Path:
    """One graph holds them, each with its own ports. Gives the TOML file of its options."""
    source, prefixes = onnx.load(file.path), [f"copy{n}_" for n in range(count)]
    model = onnx.ModelProto(ir_version=source.ir_version, opset_import=source.opset_import)
    for number, prefix in enumerate(prefixes):
        copy = compose.add_prefix_graph(source.graph, prefix)
        model.graph.MergeFrom(_with_other_weights(copy, 1 + number / 1000))
    onnx.save(model, folder / "copies.onnx")
    entry = {
        "file": "copies.onnx",
        "shapes": {p + k: shape_text(x) for p in prefixes for k, x in file.shapes.items()},
        "constants": {p + k: x.tolist() for p in prefixes for k, x in file.constants.items()},
        "states": {p + k: p + x for p in prefixes for k, x in file.states.items()},
    }
    (folder / "copies.toml").write_text(tomli_w.dumps({"format": 1, "model": [entry]}))
    return folder / "copies.toml"
