"""`mobilegemm.compile`."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike

from mobilegemm.layers.precisions import Precision
from mobilegemm.recipes.model import ModelFile
from mobilegemm.runtime.library import PACKAGE_THREADS, Library
from mobilegemm.runtime.model import Model, models_in
from mobilegemm.toolchain.host import host_model, host_probe


def compile(
    path: str | os.PathLike[str],
    *,
    shapes: Mapping[str, Sequence[Any]] | None = None,
    constants: Mapping[str, ArrayLike] | None = None,
    states: Mapping[str, str] | None = None,
    stream: Mapping[str, int | tuple[int, int]] | None = None,
    stft: Mapping[str, tuple[int, int, str]] | None = None,
    precision: Precision = "f32",
    precisions: Mapping[str, Precision] | None = None,
) -> Model:
    """Compiles a model for this machine, or finds it in the cache, and returns a new instance.

    `shapes` gives the sizes that the file leaves open, and `constants` fixes inputs' values. Each
    input in `states` starts at zero, and is then fed from the output that it names. A size may be a
    range, which each call then gives. `stream` runs an offline model along an axis, with 1 or so
    many frames a call, and `stft` turns a spectrum into samples, given a size, a hop and a window.
    `precision` is that of the layers' weights, and `precisions` has others for some, by node name.
    """
    given: Any = {"shapes": shapes or {}, "constants": constants or {}, "states": states or {}}
    given |= {"stream": stream or {}, "stft": stft or {}}
    file = ModelFile(Path(path), precision=precision, precisions=precisions or {}, **given)
    library = Library(host_model(file, Library(host_probe()).tier))
    return models_in(PACKAGE_THREADS.applied_to(library))[file.name]
