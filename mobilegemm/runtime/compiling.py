"""Compiling a model for this machine, or finding it in the cache."""

from pathlib import Path

from mobilegemm.recipes.model import ModelFile
from mobilegemm.runtime.library import PACKAGE_THREADS, Library
from mobilegemm.runtime.model import Model, models_in
from mobilegemm.toolchain.host import host_model, host_probe


def library_of(file: ModelFile) -> Path:
    return host_model(file, Library(host_probe()).tier)


def compiled(file: ModelFile) -> Model:
    """A new instance."""
    return models_in(PACKAGE_THREADS.applied_to(Library(library_of(file))))[file.name]
