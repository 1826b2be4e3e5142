"""Finding the models to measure, and summing up their ratios."""

import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import wraps
from pathlib import Path
from typing import Any

import click

from mobilegemm.recipes.model import ModelFile
from mobilegemm.recipes.model_files import listed_models
from mobilegemm.user_input.toml import read_toml

_PUBLISHED = Path(__file__).with_name("published.toml")


def listed(path: Path) -> list[ModelFile]:
    return listed_models(path, read_toml(path, "model file"))


def models_in(folder: Path) -> list[ModelFile]:
    """Those that its TOML files list, or else the published ones that it holds."""
    if lists := sorted(folder.glob("*.toml")):
        return [file for path in lists for file in listed(path)]
    known = (replace(file, path=folder / file.path.name) for file in listed(_PUBLISHED))
    return [file for file in known if file.path.exists()]


def model_arguments(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command the `files` in a folder: all of them, or those that are named."""

    @click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
    @click.argument("names", nargs=-1)
    @wraps(command)
    def gather(folder: Path, names: Sequence[str], **values: Any) -> None:
        files = {file.name: file for file in models_in(folder)}
        if not files:
            raise click.UsageError(f"{folder} has no published model, and no TOML file of models")
        if unknown := set(names) - set(files):
            raise click.UsageError(f"no model {unknown.pop()!r}: choose from {', '.join(files)}")
        command(files=[files[name] for name in names or files], **values)

    return gather


def print_means(title: str, ratios: Mapping[ModelFile, float]) -> None:
    """A model streams if it has a state."""
    for kind, streams in (("streaming", True), ("other", False)):
        if own := {file.name: x for file, x in ratios.items() if bool(file.states) == streams}:
            worst = min(own, key=own.__getitem__)
            click.echo(
                f"== {title}: {statistics.geometric_mean(own.values()):.2f}x over {len(own)} "
                f"{kind} models; worst {own[worst]:.2f}x at {worst}"
            )
