"""The tuning file that `tune` adds to, which other threads and processes may be adding to too."""

import os
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import asdict

from mobilegemm.compiler.model import read_model
from mobilegemm.errors import InputError
from mobilegemm.recipes.recipe import Options
from mobilegemm.recipes.tuning import Entry, Tuning, read_tuning
from mobilegemm.toolchain.cache import digest
from mobilegemm.toolchain.files import lock_for, require_plain, write_files


def question(options: Options, threads: int) -> str:
    """A digest of what a search times. Layers' names and the values of weights don't count."""
    layers: list[object] = [
        (layer.type, asdict(layer) | {"name": None, "weights": None})
        for layer in (options.workload.layers if options.workload else ())
    ]
    layers += [str(read_model(file).graph) for file in options.models]
    return digest(repr(layers), options.precision, options.toolchain, str(threads))[:12]


@dataclass(frozen=True)
class TuningFile:
    path: Path

    def read(self) -> Tuning:
        """A file that is absent or has no bytes is empty. Any other must be a tuning file."""
        require_plain(self.path)
        exists = self.path.exists() and self.path.stat().st_size
        return read_tuning(self.path) if exists else Tuning()

    def add(self, tuning: Tuning) -> None:
        place = Path(os.path.realpath(self.path))
        with lock_for(place):
            data = (self.read() | tuning).text().encode()
            write_files(place.parent, {place.name: data})

    def save(self, entry: Entry) -> None:
        self.add(Tuning({entry.key: entry}))

    def start(self, fresh: Entry, replace: bool) -> Entry:
        """The entry to go on from: the file's own if it is about the same search, or `fresh`."""
        found = self.read().entries.get(fresh.key)
        if found is None:
            return fresh
        same = found.question == fresh.question
        if same and not (replace and found.stage == "finished"):
            return found
        if replace:
            return fresh
        raise InputError(
            f"{self.path} already has an entry for {fresh.key}, which was not tuned for these "
            "layers and options. Add --replace, or choose another file with -o."
        )
