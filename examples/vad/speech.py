"""Prints when each stretch of speech in a recording starts and ends, in seconds."""

import argparse
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import soundfile
import soxr

import mobilegemm as mg

RATE = 16000
OLD, NEW = 64, 512
"""Each call takes the last samples of the call before, and then the new ones."""
SURE, UNSURE = 0.5, 0.35
"""Speech starts at the first probability, and lasts until one below the second."""
SHORTEST_PAUSE, SHORTEST_SPEECH = 0.1, 0.25


def probabilities(library: Path, samples: np.ndarray) -> Iterator[float]:
    """That there is speech, for each 32 ms. The model keeps its own state from call to call."""
    model = mg.load(library).model
    padded = np.pad(samples, (OLD, -len(samples) % NEW))
    for start in range(0, len(samples), NEW):
        yield model(padded[None, start : start + OLD + NEW]).item()


def stretches(chances: Iterable[float]) -> list[list[float]]:
    found, speaking = list[list[float]](), False
    for call, chance in enumerate(chances):
        start, end = call * NEW / RATE, (call + 1) * NEW / RATE
        speaking = chance >= (UNSURE if speaking else SURE)
        if speaking and found and start - found[-1][1] < SHORTEST_PAUSE:
            found[-1][1] = end
        elif speaking:
            found.append([start, end])
    return [[start, end] for start, end in found if end - start >= SHORTEST_SPEECH]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path, help="the folder that `mobilegemm build` wrote")
    parser.add_argument("recording", type=argparse.FileType("rb"))
    arguments = parser.parse_args()
    try:
        channels, rate = soundfile.read(arguments.recording, dtype="float32", always_2d=True)
        if not np.isfinite(channels).all():
            parser.error(f"{arguments.recording.name} holds NaN or infinity")
        samples = soxr.resample(channels.mean(axis=1), rate, RATE)
        for start, end in stretches(probabilities(arguments.library, samples)):
            print(f"{start:.2f} {min(end, len(samples) / RATE):.2f}")
    except soundfile.LibsndfileError as error:
        parser.error(f"{arguments.recording.name}: {error.error_string}")
    except (OSError, ValueError) as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
