"""The host's library and shim, found without loading the generator when they are cached."""

import json
import os
import warnings
from collections.abc import Callable
from pathlib import Path

from mobilegemm.errors import InputError
from mobilegemm.recipes.model import ModelFile, file_digest
from mobilegemm.toolchain.cache import cached, digest
from mobilegemm.toolchain.fingerprint import fingerprint


def _cached_copy(make: Callable[[], Path], *what: str | bytes) -> Path:
    def fill(entry: Path) -> None:
        made = make()
        (entry / made.name).write_bytes(made.read_bytes())

    return next(cached(digest(fingerprint(), *what), fill).glob("[!.]*"))


def _tuning_text(path: Path) -> bytes:
    """Enough of the file to tell it from any other that is within the size limit."""
    try:
        with path.open("rb") as file:
            return file.read(8 << 20)
    except OSError as error:
        raise InputError(f"MOBILEGEMM_TUNING names {path}: {error.strerror}") from None


def _tuning_files() -> list[Path]:
    """Warns if they have nothing for this machine. The cache keeps that verdict for warm starts."""
    names = os.environ.get("MOBILEGEMM_TUNING", "").split(os.pathsep)
    files = [Path(name).expanduser() for name in names if name]

    def explain(entry: Path) -> None:
        from mobilegemm.hardware.target import host_target
        from mobilegemm.recipes.tuning import load_tuning

        used, unused = load_tuning(files).describe_use(host_target(), opencl=True)
        (entry / "unused").write_bytes(b"" if used else "; ".join(unused).encode())

    if files:
        entry = cached(digest(fingerprint(), "tuning", *map(_tuning_text, files)), explain)
        if reason := (entry / "unused").read_bytes().decode():
            warnings.warn(f"MOBILEGEMM_TUNING has nothing for `host`: {reason}", stacklevel=1)
    return files


def host_library(opencl: bool = False) -> Path:
    """Built with the files that MOBILEGEMM_TUNING lists, which only a cold start parses."""
    files = _tuning_files()

    def make() -> Path:
        from mobilegemm.hardware.target import host_target
        from mobilegemm.recipes.recipe import Options, Recipe
        from mobilegemm.recipes.tuning import load_tuning
        from mobilegemm.toolchain.build import build

        options = Options(opencl=opencl, tuning=load_tuning(files))
        return build(Recipe(host_target(), options)).shared_library()

    return _cached_copy(make, "opencl" if opencl else "library", *map(_tuning_text, files))


def host_probe() -> Path:
    """A library with no kernels, which is quick to build and can tell this machine's tier."""

    def make() -> Path:
        from mobilegemm.hardware.target import host_target
        from mobilegemm.recipes.recipe import Options, Recipe
        from mobilegemm.recipes.workload import Workload
        from mobilegemm.toolchain.build import build

        return build(Recipe(host_target(), Options(workload=Workload("", ())))).shared_library()

    return _cached_copy(make, "probe")


def host_model(file: ModelFile, tier: str) -> Path:
    """A model's library for one tier. A warm start reads the model's files without parsing."""
    tuning = _tuning_files()

    def list_data_files(entry: Path) -> None:
        from mobilegemm.compiler.model import read_model

        found = [str(path.relative_to(file.path.parent)) for path in read_model(file).files[1:]]
        (entry / "files.json").write_text(json.dumps(found))

    def make() -> Path:
        from msgspec.structs import replace

        from mobilegemm.hardware.target import host_target
        from mobilegemm.recipes.recipe import Options, Recipe
        from mobilegemm.recipes.tuning import load_tuning
        from mobilegemm.toolchain.build import build

        options = Options(models=(file,), tuning=load_tuning(tuning))
        return build(Recipe(replace(host_target(), tiers=(tier,)), options)).shared_library()

    key = (file.choices, file_digest(file.path))
    listing = cached(digest(fingerprint(), "data files", *key), list_data_files) / "files.json"
    data = [file_digest(file.path.parent / name) for name in json.loads(listing.read_text())]
    return _cached_copy(make, "model", tier, *key, *data, *map(_tuning_text, tuning))


def host_shim() -> Path:
    def make() -> Path:
        from mobilegemm.hardware.target import host_target
        from mobilegemm.toolchain.build import build_shim

        return build_shim(host_target())

    return _cached_copy(make, "shim")


def host_elementwise(text: str, tier: str) -> Path:
    def make() -> Path:
        from mobilegemm.hardware.target import host_target
        from mobilegemm.layers.expression import parse_expression
        from mobilegemm.toolchain.build import build_elementwise

        host = host_target()
        isa = next(isa for isa in host.isas if isa.name == tier)
        return build_elementwise(parse_expression(text), host, isa)

    return _cached_copy(make, "elementwise", text, tier)
