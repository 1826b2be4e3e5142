"""The inputs that a model is checked on: drawn ones, or the user's."""

import zipfile
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from mobilegemm.codegen.model.interface import Port, Signature
from mobilegemm.compiler.sizes import evaluated, varies
from mobilegemm.errors import InputError
from mobilegemm.measure.model.expected import calls_in_file, expected_outputs
from mobilegemm.measure.model.oracle import Frame, Oracle, OracleError
from mobilegemm.recipes.model import ModelFile
from mobilegemm.user_input.arguments import Array

MOST_DATA_BYTES = 1 << 30
_ID_BOUNDS = [2**power for power in range(20, 0, -1)]


def _id_bound(accepts: Callable[[Frame], bool], port: Port, plain: Frame) -> int:
    """How far an integer input can go. One that takes anything is not an id, and gets 0 or 1."""
    bounds = [bound for bound in _ID_BOUNDS if bound <= np.iinfo(port.dtype).max + 1]
    taken = (
        x for x in bounds if accepts(plain | {port.name: np.full_like(plain[port.name], x - 1)})
    )
    bound = next(taken, 1)
    return 2 if bound == bounds[0] else bound


def _drawn_sizes(signature: Signature, count: int, rng: np.random.Generator) -> list[list[int]]:
    """Places in the sizes' ranges: the largest, the smallest few, and then any."""
    lengths = [len(size.allowed) for size in signature.sizes]
    ends = [[n - 1 for n in lengths], *([min(at, n - 1) for n in lengths] for at in range(3))]
    return [*ends, *([int(rng.integers(n)) for n in lengths] for _ in range(count))][:count]


def drawn_frames(file: ModelFile, signature: Signature, oracle: Oracle, count: int) -> list[Frame]:
    """Floats are standard normal. Masks are mostly 1, and start with 1."""
    rng, ports = np.random.default_rng(0), signature.inputs
    # An id may be a place along a run-time size, so it must suit the smallest.
    plain = {
        p.name: np.zeros(
            [max(evaluated(n, [0] * len(signature.sizes)), 1) for n in p.shape], p.dtype
        )
        for p in ports
    }

    def accepts(frame: Frame) -> bool:
        try:
            expected_outputs(
                file, signature, oracle, [frame] * (calls_in_file(file) if file.stream else 1)
            )
        except OracleError:
            return False
        return True

    bounds = {p.name: _id_bound(accepts, p, plain) for p in ports if p.dtype.kind in "iu"}

    def draw(port: Port, places: Sequence[int]) -> Array:
        shape = [evaluated(extent, places) for extent in port.shape]
        if port.dtype.kind == "f":
            return np.asarray(rng.standard_normal(shape, np.float32))
        if bounds.get(port.name, 2) != 2:
            return np.asarray(rng.integers(0, bounds[port.name], shape), port.dtype)
        mask = np.array(rng.random(shape) < 0.8, port.dtype)
        mask.flat[:1] = 1
        return mask

    frames = [
        {p.name: draw(p, places) for p in ports} for places in _drawn_sizes(signature, count, rng)
    ]
    # An offline model takes its other inputs once for the whole signal.
    once = {name: x for name, x in frames[0].items() if file.stream and name not in file.stream}
    return [frame | once for frame in frames]


def sizes_of(signature: Signature, frame: Frame) -> list[int]:
    """The run-time sizes that a call's inputs have."""
    found = {
        n: x for p in signature.inputs for n, x in zip(p.shape, frame[p.name].shape, strict=True)
    }
    return [found[size.value] for size in signature.sizes]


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
    sizes = zip(array.shape[1:], port.shape, strict=False)
    suits = array.ndim == len(port.shape) + 1 and all(
        varies(want) or have == want for have, want in sizes
    )
    if not suits or not len(array):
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


def given_frames(path: Path, signature: Signature, every_name: Sequence[str]) -> list[Frame]:
    """Each array has a first axis of calls. `every_name` has the inputs of all the models."""
    data, ports = read_data(path), signature.inputs
    if set(data) - set(every_name) or {port.name for port in ports} - set(data):
        raise InputError(f"{path} holds {list(data)}, but the inputs are {list(every_name)}")
    arrays = {port.name: _checked(path, port, data[port.name]) for port in ports}
    counts = {name: len(array) for name, array in arrays.items()}
    if len(set(counts.values())) > 1:
        raise InputError(f"{path}: its arrays have different numbers of calls: {counts}")
    calls = range(max(counts.values(), default=1))
    frames = [{name: array[call, ...] for name, array in arrays.items()} for call in calls]
    given = dict(
        zip((size.value for size in signature.sizes), sizes_of(signature, frames[0]), strict=True)
    )
    fit = all(frames[0][p.name].shape == tuple(given.get(n, n) for n in p.shape) for p in ports)
    if not fit or any(given[size.value] not in size.allowed for size in signature.sizes):
        raise InputError(f"{path}: its sizes must be {'; '.join(signature.size_comments)}")
    return frames
