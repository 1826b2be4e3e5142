"""Recognizing the model files of other frameworks, and saying how to convert each."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from mobilegemm.errors import InputError


class _Format(NamedTuple):
    kind: str
    suffixes: str
    advice: str
    magic: bytes = b""
    offset: int = 0


_FORMATS = (
    _Format(
        "a PyTorch file",
        ".pt .pth .pt2 .ptl .ckpt",
        'load it into its model, and call `torch.onnx.export(model, inputs, "model.onnx")`',
    ),
    _Format(
        "a TensorFlow graph",
        ".pb",
        "save what `tf.lite.TFLiteConverter.from_saved_model(folder).convert()` gives as "
        "model.tflite, or for a frozen graph use `tf.compat.v1.lite.TFLiteConverter"
        ".from_frozen_graph`. If it is ONNX already, rename it to end in .onnx",
    ),
    _Format(
        "a Keras model",
        ".h5 .hdf5 .keras",
        "load it with Keras, and save what "
        "`tf.lite.TFLiteConverter.from_keras_model(model).convert()` gives as model.tflite",
        b"\x89HDF",
    ),
    _Format(
        "in onnxruntime's own format",
        ".ort",
        "use the .onnx file that it was converted from",
        b"ORTM",
        4,
    ),
    _Format("a MediaPipe bundle", ".task", "unzip it, and use the .tflite files in it"),
    _Format("compressed with gzip", ".gz .tgz", "unpack it", b"\x1f\x8b"),
    _Format(
        "a zip archive, as PyTorch and Keras save them",
        "",
        "load it in its framework, and export it from there",
        b"PK\x03\x04",
    ),
    _Format(
        "in another framework's format",
        ".safetensors .gguf .pte .mlmodel .mlpackage .pdmodel .pdiparams .caffemodel .npz .pkl",
        "load it in the framework that trained it, and export it from there",
    ),
)


def first_bytes(path: Path) -> bytes:
    """A pipe is left unread, since it can be read only once."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return file.read(8)
    return b""


def refuse_foreign(path: Path) -> None:
    """Goes by the suffix, and then by the first bytes. A file that is missing is not refused."""
    start = first_bytes(path)
    suffix = ".pb" if (path / "saved_model.pb").is_file() else path.suffix.lower()
    found = [x for x in _FORMATS if suffix in x.suffixes.split() and path.exists()]
    found += [x for x in _FORMATS if x.magic and start.startswith(x.magic, x.offset)]
    if found:
        kind, advice = found[0].kind, found[0].advice
        raise InputError(
            f"{path} is {kind}, but mobilegemm reads ONNX and TFLite. To get one, {advice}"
        )
