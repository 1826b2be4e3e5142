"""The inputs that a model is checked on: drawn ones, or the user's."""

import zipfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from mobilegemm.codegen.model.interface import Port, Signature, library_interface
from mobilegemm.compiler.model import read_model
from mobilegemm.compiler.sizes import evaluated, varies
from mobilegemm.errors import InputError
from mobilegemm.measure.model.expected import calls_in_file, expected_outputs
from mobilegemm.measure.model.interpreted import interpreted
from mobilegemm.measure.model.oracle import Frame, Oracle, OracleError
from mobilegemm.measure.model.sound import read_sound
from mobilegemm.recipes.model import ModelFile
from mobilegemm.recipes.recipe import Options
from mobilegemm.user_input.arguments import Array

MOST_DATA_BYTES = 1 << 30
_ID_BOUNDS = [2**power for power in range(20, 0, -1)]
_USUAL_FRAMES, _FRAMES_WITHOUT_STATE, _SIZES_DRAWN = 100, 3, 24
_USUAL_WORK = 60_000_000
"""Multiply-adds in the frames drawn by default, which an emulator does in a few seconds."""

Data = Path | Mapping[str, ArrayLike]
"""A WAV file, or arrays that each have a first axis of calls, or a .npz file of those."""


class Calls(NamedTuple):
    frames: list[Frame]
    source: str

    def __str__(self) -> str:
        return f"{len(self.frames):,} call{'s' * (len(self.frames) != 1)} on {self.source}"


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


def _drawn_frames(
    file: ModelFile, signature: Signature, oracle: Oracle | None, count: int
) -> list[Frame]:
    """Floats are standard normal. Masks are mostly 1, and start with 1."""
    rng, ports = np.random.default_rng(0), signature.inputs
    # An id may be a place along a run-time size, so it must suit the smallest but 0.
    least = [int(size.allowed.start == 0) for size in signature.sizes]
    plain = {p.name: np.zeros([evaluated(n, least) for n in p.shape], p.dtype) for p in ports}

    def accepts(frame: Frame) -> bool:
        try:
            if oracle:
                calls = calls_in_file(file) if file.stream else 1
                expected_outputs(file, signature, oracle, [frame] * calls)
            else:
                interpreted(read_model(file).graph, [frame])
        except (OracleError, IndexError):
            return False
        return True

    bounds = {p.name: _id_bound(accepts, p, plain) for p in ports if p.dtype.kind in "iu"}

    def draw(port: Port, places: Sequence[int]) -> Array:
        shape = [evaluated(extent, places) for extent in port.shape]
        if port.dtype.kind == "f":
            return np.asarray(rng.standard_normal(shape, np.float32))
        if oracle and port.name in oracle.signals:
            held = np.iinfo(port.dtype)
            return np.asarray(rng.integers(held.min, held.max + 1, shape), port.dtype)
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
    except InputError:
        raise
    except Exception as error:  # zipfile, each decompressor and NumPy have errors of their own
        raise InputError(
            f"{path} is not a whole .npz file of plain arrays ({error}); "
            "save it with np.savez(path, **inputs), or name a sound .wav"
        ) from None


def _checked(source: str, port: Port, array: Array) -> Array:
    sizes = zip(array.shape[1:], port.shape, strict=False)
    suits = array.ndim == len(port.shape) + 1 and all(
        varies(want) or have == want for have, want in sizes
    )
    if not suits or not len(array):
        wanted = ", ".join(["calls", *map(str, port.shape)])
        raise InputError(f"{source}: {port.name!r} has shape {array.shape}, but must be ({wanted})")
    if array.dtype.kind not in "biuf":
        raise InputError(f"{source}: {port.name!r} is {array.dtype}, but must be {port.dtype.name}")
    with np.errstate(all="ignore"):
        typed = array.astype(port.dtype)
    if not np.isfinite(array).all() or not np.isfinite(typed).all():
        raise InputError(f"{source}: {port.name!r} holds NaN or infinity")
    if port.dtype.kind != "f" and (typed != array).any():
        raise InputError(f"{source}: {port.name!r} holds values that aren't {port.dtype.name}")
    return typed


def _frames(
    source: str, data: Mapping[str, Array], signature: Signature, every_name: Sequence[str]
) -> list[Frame]:
    ports = signature.inputs
    if set(data) - set(every_name) or {port.name for port in ports} - set(data):
        advice = "; name each array, as in np.savez(path, **inputs)" * ("arr_0" in data)
        raise InputError(
            f"{source} holds {list(data)}, but the inputs are {list(every_name)}{advice}"
        )
    arrays = {port.name: _checked(source, port, data[port.name]) for port in ports}
    counts = {name: len(array) for name, array in arrays.items()}
    if len(set(counts.values())) > 1:
        raise InputError(f"{source}: its arrays have different numbers of calls: {counts}")
    calls = range(max(counts.values(), default=1))
    frames = [{name: array[call, ...] for name, array in arrays.items()} for call in calls]
    given = dict(
        zip((size.value for size in signature.sizes), sizes_of(signature, frames[0]), strict=True)
    )
    fit = all(frames[0][p.name].shape == tuple(given.get(n, n) for n in p.shape) for p in ports)
    if not fit or any(given[size.value] not in size.allowed for size in signature.sizes):
        raise InputError(f"{source}: its sizes must be {'; '.join(signature.size_comments)}")
    return frames


def _as_array(name: str, values: ArrayLike) -> Array:
    try:
        return np.asarray(values)
    except ValueError:
        raise InputError(f"the data: the calls of {name!r} must all have one shape") from None


def given_calls(data: Data, signature: Signature, every_name: Sequence[str]) -> Calls:
    """`every_name` has the inputs of all the models."""
    if not isinstance(data, Path):
        arrays, source = {name: _as_array(name, x) for name, x in data.items()}, "the data"
    elif data.suffix.lower() in (".wav", ".wave"):
        arrays, source = read_sound(data, signature)
    else:
        arrays, source = read_data(data), str(data)
    return Calls(_frames(source, arrays, signature, every_name), source)


def _frames_to_draw(file: ModelFile, signature: Signature) -> int:
    affordable = _USUAL_WORK // (signature.multiply_adds + 1)
    if file.stream:
        # A window must fill before anything can be checked,
        # and a signal can't outlast the file's input.
        return calls_in_file(file) + (0 if read_model(file).offline else _FRAMES_WITHOUT_STATE)
    if signature.states:
        return max(min(_USUAL_FRAMES, affordable), _FRAMES_WITHOUT_STATE)
    if signature.sizes:
        return max(min(_SIZES_DRAWN, 4 * affordable), _FRAMES_WITHOUT_STATE + 2)
    return max(min(_FRAMES_WITHOUT_STATE, affordable), 1)


def calls_of(options: Options, oracles: Mapping[ModelFile, Oracle] | None = None) -> list[Calls]:
    """For each model, the user's or else drawn ones. An oracle says what ids it takes."""
    signatures, found = library_interface(options.models).models, []
    names = list(dict.fromkeys(port.name for each in signatures for port in each.inputs))
    for file, signature in zip(options.models, signatures, strict=True):
        if options.data:
            frames, source = given_calls(options.data, signature, names)
        else:
            count = options.frames or _frames_to_draw(file, signature)
            frames = _drawn_frames(file, signature, (oracles or {}).get(file), count)
            source = "drawn inputs"
        found.append(Calls(frames[: options.frames], source))
    return found
