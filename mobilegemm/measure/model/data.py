"""The inputs that a model is checked on: drawn ones, or the user's."""

import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from mobilegemm.codegen.model.interface import Port
from mobilegemm.errors import InputError
from mobilegemm.measure.model.oracle import Frame, Oracle, OracleError
from mobilegemm.spec.checks import Array

MOST_DATA_BYTES = 1 << 30
_ID_BOUNDS = [2**power for power in range(20, 0, -1)]


def _id_bound(oracle: Oracle, port: Port, plain: Frame) -> int:
    """How far an integer input can go. One that takes anything is not an id, and gets 0 or 1."""
    for bound in (bound for bound in _ID_BOUNDS if bound <= np.iinfo(port.dtype).max + 1):
        try:
            oracle.call(plain | oracle.start | {port.name: np.full(port.shape, bound - 1)})
        except OracleError:
            continue
        return 2 if bound in (_ID_BOUNDS[0], np.iinfo(port.dtype).max + 1) else bound
    return 1


def drawn_frames(oracle: Oracle, ports: Sequence[Port], count: int) -> list[Frame]:
    """Floats are standard normal. Masks are mostly 1, and start with 1."""
    rng, plain = np.random.default_rng(0), {p.name: np.zeros(p.shape, p.dtype) for p in ports}
    bounds = {p.name: _id_bound(oracle, p, plain) for p in ports if p.dtype.kind in "iu"}

    def draw(port: Port) -> Array:
        if port.dtype.kind == "f":
            return np.asarray(rng.standard_normal(port.shape, np.float32))
        if bounds.get(port.name, 2) != 2:
            return np.asarray(rng.integers(0, bounds[port.name], port.shape), port.dtype)
        mask = np.array(rng.random(port.shape) < 0.8, port.dtype)
        mask.flat[:1] = 1
        return mask

    return [{port.name: draw(port) for port in ports} for _ in range(count)]


def read_data(path: Path) -> dict[str, Array]:
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > MOST_DATA_BYTES:
                raise InputError(f"{path}: data can be at most {MOST_DATA_BYTES >> 20} MB")
        with np.load(path) as arrays:
            return {name: np.asarray(array) for name, array in arrays.items()}
    except OSError as error:
        raise InputError(f"{path}: cannot read this data: {error.strerror or error}") from None
    except (zipfile.BadZipFile, zlib.error, ValueError, EOFError, MemoryError) as error:
        raise InputError(
            f"{path} is not a whole .npz file of plain arrays ({error}); "
            "save it with np.savez(path, **inputs)"
        ) from None


def _checked(path: Path, port: Port, array: Array) -> Array:
    if array.shape[1:] != port.shape or not array.ndim or not len(array):
        wanted = ", ".join(["calls", *map(str, port.shape)])
        raise InputError(f"{path}: {port.name!r} has shape {array.shape}, but must be ({wanted})")
    if array.dtype.kind not in "biuf":
        raise InputError(f"{path}: {port.name!r} is {array.dtype}, but must be {port.dtype.name}")
    with np.errstate(all="ignore"):
        typed = array.astype(port.dtype)
    if not np.isfinite(array).all() or not np.isfinite(typed).all():
        raise InputError(f"{path}: {port.name!r} holds NaN or infinity")
    if port.dtype.kind != "f" and (typed != array).any():
        raise InputError(f"{path}: {port.name!r} holds values that aren't {port.dtype.name}")
    return typed


def given_frames(path: Path, ports: Sequence[Port], every_name: Sequence[str]) -> list[Frame]:
    """Each array has a first axis of calls. `every_name` has the inputs of all the models."""
    data = read_data(path)
    if set(data) - set(every_name) or {port.name for port in ports} - set(data):
        raise InputError(f"{path} holds {list(data)}, but the inputs are {list(every_name)}")
    arrays = {port.name: _checked(path, port, data[port.name]) for port in ports}
    counts = {name: len(array) for name, array in arrays.items()}
    if len(set(counts.values())) > 1:
        raise InputError(f"{path}: its arrays have different numbers of calls: {counts}")
    calls = range(max(counts.values(), default=1))
    return [{name: array[call, ...] for name, array in arrays.items()} for call in calls]
