"""Telling whether the generator has changed, without loading it."""

import importlib.util
from functools import cache
from pathlib import Path

from mobilegemm.hardware.host import host_platform
from mobilegemm.resources import PACKAGE, TARGETS, TEMPLATES
from mobilegemm.toolchain.cache import digest

_USE_BUILDS = ("reference", "runtime", "devices", "measure", "cli")
"""The packages that have no part in what a build holds."""


@cache
def fingerprint() -> str:
    """A digest of everything that the generator and the compiler are."""
    code = (folder for folder in PACKAGE.iterdir() if folder.name not in _USE_BUILDS)
    files = [path for folder in code for path in folder.rglob("*.py")]
    files += [*TARGETS.rglob("*.toml"), *TEMPLATES.glob("*/*.*")]
    compiler = importlib.util.find_spec("ziglang")
    # The wheel's metadata folder names its version, and is quicker to list than to parse.
    site = Path(compiler.origin).parents[1] if compiler and compiler.origin else PACKAGE
    versions = sorted(path.name for path in (*site.glob("ziglang-*"), *site.glob("onnx-*")))
    contents = (path.read_bytes() for path in sorted(files))
    return digest(*host_platform(), *versions, *contents)
