"""A model's file, and the choices that fix what its function takes and gives."""

import hashlib
import operator
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from mobilegemm.errors import InputError
from mobilegemm.spec.checks import Array

MOST_FILE_BYTES = 1 << 30


@dataclass(frozen=True, eq=False)
class ModelFile:
    path: Path
    name: str = ""
    """What the app calls it. The default is the file's name, without its suffix."""
    shapes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    constants: Mapping[str, Array] = field(default_factory=dict)
    states: Mapping[str, str] = field(default_factory=dict)
    """For each input that the library keeps, the output that feeds it."""

    def __post_init__(self) -> None:
        # A file's name need not be valid Unicode, but the results that quote it must be.
        name = self.name or self.path.stem.encode(errors="replace").decode()
        object.__setattr__(self, "name", name)
        shapes = {key: _shape(key, value) for key, value in self.shapes.items()}
        constants = {key: _constant(key, value) for key, value in self.constants.items()}
        object.__setattr__(self, "shapes", shapes)
        object.__setattr__(self, "constants", constants)
        if both := sorted(constants.keys() & self.states.keys()):
            raise InputError(f"input {both[0]!r} can't be both a constant and a state")

    @property
    def choices(self) -> str:
        """Everything but the file's content, as text that tells any two apart."""
        constants = {key: (x.dtype.str, x.shape, x.tobytes()) for key, x in self.constants.items()}
        return repr((self.name, self.shapes, constants, dict(self.states)))


def file_digest(path: Path) -> str:
    """Of a model or its data."""
    try:
        with path.open("rb") as file:
            if not path.is_file() or os.fstat(file.fileno()).st_size > MOST_FILE_BYTES:
                raise InputError(
                    f"{path} must be a plain file of at most {MOST_FILE_BYTES >> 20} MB"
                )
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise InputError(f"{path}: cannot read this file: {error.strerror}") from None


def _shape(name: str, given: Any) -> tuple[int, ...]:
    try:
        shape = tuple(map(operator.index, given))
    except TypeError:
        raise InputError(f"the shape of {name!r} is {given!r}, not whole numbers") from None
    if min(shape, default=0) < 0:
        raise InputError(f"the shape of {name!r} is {shape}, which has a negative size")
    return shape


def _constant(name: str, given: Any) -> Array:
    try:
        value = np.array(given)
    except ValueError:
        value = np.array(None)
    if value.dtype.kind not in "biuf":
        raise InputError(
            f"the constant {name!r} is {given!r:.100}, not a number or an array of them"
        )
    return value


def parse_shape(text: str) -> tuple[int, ...]:
    """As in `1,576`. A scalar's is empty."""
    sizes = text.strip().strip("()[]").removesuffix(",")
    try:
        return tuple(int(size) for size in sizes.split(",")) if sizes else ()
    except ValueError:
        raise InputError(f"{text!r} is not a shape; write its sizes as in 1,576") from None


def parse_constant(text: str) -> Array:
    """As in `16000`, `0.5`, `true` or `1,2,3`."""

    def number(word: str) -> float:
        truths = {"true": True, "false": False}
        if word in truths:
            return truths[word]
        return int(word) if word.lstrip("+-").isdigit() else float(word)

    try:
        values = [number(word.strip().lower()) for word in text.split(",")]
    except ValueError:
        raise InputError(f"{text!r} is not a number, or numbers with commas between") from None
    return np.array(values if len(values) > 1 else values[0])


def shape_text(shape: Sequence[object]) -> str:
    return ",".join(map(str, shape))
