"""The files that `bench --json` and `--report` write."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import click

from mobilegemm.cli.options import Command
from mobilegemm.errors import InputError, RunError

if TYPE_CHECKING:
    from mobilegemm.measure.timing.results import Results

STDOUT = Path("-")


def _check(context: click.Context, option: click.Parameter, given: Path | None) -> Path | None:
    """Refuses before any timing a place that can't be written, or that holds something else."""
    if given is None or given == STDOUT:
        return given
    path = Path(os.path.realpath(given))
    if given.exists():
        if not path.is_file():
            raise click.BadParameter(f"{given} is not a plain file; `-` is the standard output")
        with path.open("rb") as file:
            start = file.read(200)
        if start and not re.search(rb'"generator"(: | content=)"mobilegemm"', start):
            raise click.BadParameter(f"{given} doesn't hold earlier results; choose another name")
    import tempfile

    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path.parent).close()
    except OSError as error:
        raise click.BadParameter(f"cannot write {given}: {error.strerror}") from None
    return path


def result_file_option(name: str, help: str) -> Callable[[Command], Command]:
    kind = click.Path(path_type=Path, allow_dash=True)
    return click.option(name, type=kind, callback=_check, metavar="FILE", help=help)


def _write(path: Path, data: bytes) -> None:
    from mobilegemm.toolchain.files import write_files

    if path == STDOUT:
        click.echo(data, nl=False)
        return
    try:
        write_files(path.parent, {path.name: data})
    except InputError as error:
        raise RunError(str(error).partition(". Choose")[0]) from None


def save_results(results: Results, json: Path | None, report: Path | None) -> None:
    """With no result to write, earlier files stay as they are."""
    if not any(run.layers for run in results.runs):
        return
    if json:
        _write(json, results.json())
    if report:
        from mobilegemm.measure.reporting.report import report_page

        _write(report, report_page(results))
