"""`generate` and `build`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import click

from mobilegemm.cli.options import build_options, output_option, target_option
from mobilegemm.cli.output import track

if TYPE_CHECKING:
    from mobilegemm.spec.recipe import Options
    from mobilegemm.spec.target import Target


@click.command()
@target_option(required=True)
@output_option("generated")
@build_options
def generate(targets: list[Target], output: Path, options: Options) -> None:
    """Write the library's C sources, with a CMakeLists.txt."""
    from mobilegemm.codegen.project import project_files
    from mobilegemm.spec.recipe import Recipe
    from mobilegemm.toolchain.build import all_sources
    from mobilegemm.toolchain.output import write_sources

    files = project_files({t.name: all_sources(Recipe(t, options)) for t in targets}, options)
    write_sources(output, files)
    click.echo(f"Wrote {len(files)} files to {output}")


@click.command()
@target_option(required=True)
@output_option("build")
@build_options
def build(targets: list[Target], output: Path, options: Options) -> None:
    """Build the shared and static libraries, with their header."""
    from mobilegemm.spec.recipe import Recipe
    from mobilegemm.toolchain.aar import check_targets
    from mobilegemm.toolchain.build import build
    from mobilegemm.toolchain.output import stale_libraries, write_builds

    if options.aar:
        check_targets(targets)
    builds = [build(Recipe(target, options), track) for target in targets]
    for path, size in write_builds(output, builds).items():
        click.echo(f"{output / path}  {size / 1024:.1f} KB")
    if options.aar and all(target.os != "android" for target in targets):
        click.echo("There is no archive, since no target is an Android ABI.")
    elif options.aar and not options.models:
        click.echo("The archive is for C. Only a build from a model has a Java class.")
    for path in stale_libraries(output, builds[0]):
        click.echo(f"Warning: {output / path} is from a build of other layers or models", err=True)
