"""What each call must give, from the oracle's results for the file as it is."""

from collections.abc import Sequence

import numpy as np

from mobilegemm.codegen.model.interface import Port, Signature
from mobilegemm.compiler.model import read_model
from mobilegemm.compiler.sizes import fixed
from mobilegemm.measure.model.oracle import Frame, Oracle
from mobilegemm.recipes.model import ModelFile
from mobilegemm.reference import spectra
from mobilegemm.user_input.arguments import Array


def _offline_shapes(file: ModelFile) -> dict[str, tuple[int, ...]]:
    shapes = read_model(file).input_shapes
    return {
        name: tuple(n[-1] if isinstance(n, range) else n for n in x) for name, x in shapes.items()
    }


def calls_in_file(file: ModelFile) -> int:
    """How many calls' frames the streamed model's own input holds."""
    shapes = _offline_shapes(file)
    return min(-(-shapes[name][axis] // count) for name, (axis, count) in file.stream.items())


def _joined(file: ModelFile, frames: Sequence[Frame]) -> Frame:
    """An input that isn't streamed is taken from the last frame."""
    joined = {
        n: np.concatenate([x[n] for x in frames], axis) for n, (axis, _) in file.stream.items()
    }
    return frames[-1] | joined


def _windows(file: ModelFile, oracle: Oracle, frames: Sequence[Frame]) -> list[Frame]:
    """Nothing is promised until the window is full."""
    shapes, needed, results = _offline_shapes(file), calls_in_file(file), []
    for end in range(needed, len(frames) + 1):
        window = _joined(file, frames[max(end - needed - 1, 0) : end])
        for name, (axis, _) in file.stream.items():
            window[name] = window[name].take(range(-shapes[name][axis], 0), axis)
        results.append(oracle.call(window))
    return [{} for _ in frames[len(results) :]] + results


def _in_calls(whole: Array, shape: tuple[int, ...], delay: int, calls: int) -> list[Array]:
    """An offline output, as the calls give it. It is zeros until the delay is over."""
    differing = [axis for axis, (a, b) in enumerate(zip(whole.shape, shape, strict=True)) if a != b]
    axis = differing[0] if differing else 0
    late = np.pad(whole, [(delay * (a == axis), 0) for a in range(whole.ndim)])
    count = min(calls, late.shape[axis] // shape[axis])
    return np.split(late.take(range(count * shape[axis]), axis), count, axis)


def whole_signal(file: ModelFile, frames: Sequence[Frame]) -> Frame:
    """One that is shorter than the file's input goes on in silence, which no call may depend on."""
    signal, shapes = _joined(file, frames), _offline_shapes(file)
    for name, (axis, _) in file.stream.items():
        missing = max(shapes[name][axis] - signal[name].shape[axis], 0)
        widths = [(0, missing * (a == axis % len(shapes[name]))) for a in range(len(shapes[name]))]
        signal[name] = np.pad(signal[name], widths)
    return signal


def _streamed(file: ModelFile, oracle: Oracle, frames: Sequence[Frame]) -> list[Frame]:
    signal, offline = whole_signal(file, frames), read_model(file).offline
    results: list[Frame] = [{} for _ in frames]
    for name, whole in oracle.call(signal).items():
        if name in offline:
            for result, part in zip(
                results, _in_calls(whole, *offline[name], len(frames)), strict=False
            ):
                result[name] = part
        elif len(frames) >= calls_in_file(file) and not any(delay for _, delay in offline.values()):
            results[-1][name] = whole  # a final state
    return results


def _of_spectra(file: ModelFile, oracle: Oracle, frames: Sequence[Frame]) -> list[Frame]:
    if not file.stream:
        return [outputs for _, outputs in oracle.stream(frames)]
    return (_streamed if read_model(file).offline else _windows)(file, oracle, frames)


def as_spectra(file: ModelFile, frames: Sequence[Frame]) -> list[Frame]:
    """With the hops of samples turned into what the file's model takes."""
    turned = [dict(frame) for frame in frames]
    for name, stft in file.stft.items():
        shape = list(_offline_shapes(file)[name])
        if name in file.stream:
            shape[file.stream[name].axis] = 1
        found = spectra.analysed(np.stack([frame[name] for frame in frames]), stft)
        for frame, spectrum in zip(turned, found, strict=True):
            frame[name] = spectrum.reshape(shape).astype(np.float32)
    return turned


def _as_samples(file: ModelFile, port: Port, given: Frame, results: Sequence[Frame]) -> None:
    known = [result for result in results if port.name in result]
    shape = known[0][port.name].shape if known else None
    stft = next((x for name, x in file.stft.items() if given[name].shape == shape), None)
    if stft and port.dtype.kind == "f" and fixed(port.shape) == (stft.hop,):
        hops = spectra.synthesized(np.stack([x[port.name].reshape(-1, 2) for x in known]), stft)
        # After calls with no promised result, the overlap has none for a while either.
        unsure = -(-stft.size // stft.hop) - 1 if port.name not in results[0] else 0
        for number, (result, hop) in enumerate(zip(known, hops, strict=True)):
            result[port.name] = hop
            if number < unsure:
                del result[port.name]


def expected_outputs(
    file: ModelFile, signature: Signature, oracle: Oracle, frames: Sequence[Frame]
) -> list[Frame]:
    """For each call, the outputs that have a promised value, and those that feed the states."""
    given = as_spectra(file, frames)
    results = _of_spectra(file, oracle, given)
    for port in signature.outputs if file.stft else ():
        _as_samples(file, port, given[0], results)
    return results
