"""Finding and reading workloads, which list layers by their sizes and hold no weights."""

import math
from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from msgspec import Meta, Struct, structs

from mobilegemm.errors import InputError
from mobilegemm.frameworks.foreign_models import refuse_foreign
from mobilegemm.recipes.workload import Layer, Workload
from mobilegemm.resources import WORKLOADS
from mobilegemm.user_input.toml import convert, read_toml

MOST_LAYERS = 1000
MOST_MB, MOST_OPERATIONS = 256, 10**11
"""Of all the layers together, with one call each."""

_TYPES = {layer.__struct_config__.tag: layer for layer in get_args(Layer)}


class _File(Struct, forbid_unknown_fields=True):
    format: Literal[1]
    layer: Annotated[list[dict[str, Any]], Meta(min_length=1, max_length=MOST_LAYERS)]
    description: str = ""


def _layer(path: Path, number: int, table: dict[str, Any]) -> Layer:
    name, kind = table.get("name"), table.get("type")
    where = f"{path}: layer {repr(name[:200]) if isinstance(name, str) and name else number}"
    if not isinstance(kind, str) or kind not in _TYPES:
        given = "" if kind is None else f", not {kind!a:.100}"
        raise InputError(f"{where}: `type` must be one of {', '.join(_TYPES)}{given}")
    layer: Layer = convert(table, _TYPES[kind], where)
    if mistake := layer.mistake():
        raise InputError(f"{where}: {mistake}")
    return layer


def _check_size(path: Path, layers: Collection[Layer]) -> None:
    for measure, limit, words in (
        (lambda layer: layer.cost.bytes / 2**20, MOST_MB, "MB of operands"),
        (lambda layer: layer.cost.operations, MOST_OPERATIONS, "operations"),
    ):
        if (total := sum(map(measure, layers))) > limit:
            largest = max(layers, key=measure)
            key, size = max(_sizes(largest), key=lambda item: item[1])
            raise InputError(
                f"{path}: its layers have {math.ceil(total):,} {words}, and the limit is "
                f"{limit:,}. The largest is layer {largest.name!r}, whose `{key}` is {size}"
            )


def _sizes(layer: Layer) -> list[tuple[str, int]]:
    numbers = ((key, value) for key, value in structs.asdict(layer).items() if type(value) is int)
    return [(key, value) for key, value in numbers if not key.endswith(("calls", "zero"))]


def listed_layers(path: Path, keys: dict[str, Any]) -> Workload:
    file = convert(keys, _File, path)
    layers: dict[str, Layer] = {}
    for number, table in enumerate(file.layer, 1):
        layer = _layer(path, number, table)
        if layers.setdefault(layer.name, layer) is not layer:
            raise InputError(f"{path}: layer {number}: `name` {layer.name!r} is already taken")
    _check_size(path, layers.values())
    # A file's name need not be valid Unicode, but the results that quote it must be.
    return Workload(
        path.stem.encode(errors="replace").decode(), tuple(layers.values()), file.description
    )


def shipped_workloads() -> list[str]:
    return sorted(path.stem for path in WORKLOADS.glob("*.toml"))


def find_workload(name: str) -> Path:
    """A file of that name comes before a shipped workload."""
    path = Path(name)
    refuse_foreign(path)
    if not path.is_file() and name in shipped_workloads():
        return WORKLOADS / f"{name}.toml"
    if not path.suffix and not path.exists():
        raise InputError(
            f"{name!r} is no file and no shipped workload: give the path of a model or of a .toml "
            f"file, or one of {', '.join(shipped_workloads())}"
        )
    return path


def load_workload(name: str) -> Workload:
    """A user's workload by the path of its file, or a shipped one by name."""
    path = find_workload(name)
    return listed_layers(path, read_toml(path, "workload file"))
