"""Telling whether the generator has changed, without loading it."""

import importlib.util
from functools import cache
from pathlib import Path

from mobilegemm.resources import PACKAGE, TARGETS, TEMPLATES
from mobilegemm.spec.host import host_platform
from mobilegemm.toolchain.cache import digest


@cache
def fingerprint() -> str:
    """A digest of everything that the generator and the compiler are."""
    code = (PACKAGE / package for package in ("spec", "compiler", "codegen", "toolchain"))
    files = [path for folder in code for path in folder.rglob("*.py")]
    files += [*TARGETS.rglob("*.toml"), *TEMPLATES.glob("*/*.*")]
    compiler = importlib.util.find_spec("ziglang")
    # The wheel's metadata folder names its version, and is quicker to list than to parse.
    site = Path(compiler.origin).parents[1] if compiler and compiler.origin else PACKAGE
    versions = sorted(path.name for path in (*site.glob("ziglang-*"), *site.glob("onnx-*")))
    contents = (path.read_bytes() for path in sorted(files))
    return digest(*host_platform(), *versions, *contents)
