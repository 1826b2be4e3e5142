"""The TOML file that lists a library's models, with the options of each."""

import os
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, structs

from mobilegemm.errors import InputError
from mobilegemm.frameworks.litert import is_tflite
from mobilegemm.layers.precisions import Precision
from mobilegemm.recipes.model import ModelFile
from mobilegemm.user_input.toml import convert

MOST_MODELS = 1000


class _Entry(Struct, forbid_unknown_fields=True):
    """The fields of a `ModelFile`, in its order."""

    file: Annotated[str, Meta(pattern=r"\A[^\x00]+\Z")]
    name: Annotated[str, Meta(max_length=200)] = ""
    shapes: dict[str, Any] = {}
    constants: dict[str, Any] = {}
    states: dict[str, str] = {}
    stream: dict[str, Any] = {}
    stft: dict[str, Any] = {}
    precision: Precision | None = None
    precisions: dict[str, Precision] = {}


class _File(Struct, forbid_unknown_fields=True):
    format: Literal[1]
    model: Annotated[list[dict[str, Any]], Meta(min_length=1, max_length=MOST_MODELS)]
    description: str = ""


def is_model(path: Path) -> bool:
    return path.suffix.lower() == ".onnx" or is_tflite(path)


def listed_models(path: Path, table: dict[str, Any]) -> list[ModelFile]:
    """A model's file is found from the folder of the list."""
    models = []
    for number, keys in enumerate(convert(table, _File, path).model, 1):
        entry = convert(keys, _Entry, f"{path}: model {number}")
        try:
            file = path.parent / os.path.expanduser(entry.file)  # noqa: PTH111, as Path's raises
            models.append(ModelFile(file, *structs.astuple(entry)[1:]))
        except InputError as error:
            raise InputError(f"{path}: model {number}: {error}") from None
    return models
