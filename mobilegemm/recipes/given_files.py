"""Telling which of the files that a command is given are models, and which is a workload."""

from collections.abc import Sequence
from pathlib import Path

from mobilegemm.errors import InputError
from mobilegemm.recipes.model import ModelFile
from mobilegemm.recipes.model_files import is_model, listed_models
from mobilegemm.recipes.workload import Workload
from mobilegemm.recipes.workload_files import find_workload, listed_layers
from mobilegemm.user_input.toml import read_toml


def workload_or_models(names: Sequence[str]) -> tuple[Workload | None, list[ModelFile]]:
    """One workload, or any models and lists of models."""
    models = []
    for name in names:
        if is_model(Path(name)):
            models.append(ModelFile(Path(name)))
            continue
        path = find_workload(name)
        keys = read_toml(path, "list of layers or models")
        if "model" in keys:
            models += listed_models(path, keys)
        elif keys.keys() & {"file", "models", "Model"}:
            raise InputError(f"{path}: start each of its models with the line [[model]]")
        elif len(names) > 1:
            raise InputError(f"{path} is a list of layers, so it can't go with other files")
        else:
            return listed_layers(path, keys), []
    return None, models
