"""The short-time Fourier transform and its inverse, a hop at a time."""

import numpy as np

from mobilegemm.recipes.model import Stft
from mobilegemm.user_input.arguments import Array


def window(stft: Stft) -> Array:
    hann = np.hanning(stft.size + 1)[:-1]
    centres = (1 - np.cos(2 * np.pi * (np.arange(stft.size) + 0.5) / stft.size)) / 2
    others = {"hamming": np.hamming(stft.size + 1)[:-1], "vorbis": np.sin(np.pi / 2 * centres)}
    return np.asarray(({"hann": hann, "sqrt-hann": np.sqrt(hann)} | others)[stft.window])


def analysed(hops: Array, stft: Stft) -> Array:
    """Takes (calls, hop) to (calls, bins, 2). The signal starts after silence."""
    signal = np.r_[np.zeros(stft.size - stft.hop), hops.ravel()]
    frames = np.lib.stride_tricks.sliding_window_view(signal, stft.size)[:: stft.hop]
    spectra = np.fft.rfft(frames * window(stft))
    return np.stack([spectra.real, spectra.imag], -1)


def synthesized(spectra: Array, stft: Stft) -> Array:
    """Takes (calls, bins, 2) to (calls, hop)."""
    (size, hop, _), weights = stft, window(stft)
    frames = np.fft.irfft(spectra[..., 0] + 1j * spectra[..., 1], size) * weights
    signal = np.zeros(len(frames) * hop + size)
    for call, frame in enumerate(frames):
        signal[call * hop : call * hop + size] += frame
    steady = [(weights[phase::hop] ** 2).sum() for phase in range(hop)]
    return np.asarray(signal[: len(frames) * hop].reshape(-1, hop) / steady)
