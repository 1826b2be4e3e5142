"""Options that mean the same to several commands."""

import functools
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from mobilegemm.cli.model import MODEL_OPTIONS, read_models, with_options

if TYPE_CHECKING:
    from mobilegemm.spec.recipe import Options
    from mobilegemm.spec.target import Target

Command = Callable[..., Any]
CLUSTERS = ("big", "middle", "little")


def target_option(required: bool) -> Callable[[Command], Command]:
    def load(context: click.Context, option: click.Parameter, names: tuple[str, ...]) -> object:
        from mobilegemm.spec.target import load_targets

        return load_targets(names)

    return click.option(
        "--target",
        "targets",
        multiple=True,
        required=required,
        callback=load,
        metavar="T",
        help="An ABI, `all`, `host` or a target file. Can be repeated.",
    )


def output_option(default: str) -> Callable[[Command], Command]:
    return click.option(
        "-o",
        "--output",
        type=click.Path(path_type=Path, file_okay=False, readable=False),
        default=default,
        show_default=True,
        help="The folder to write to.",
    )


device_option = click.option(
    "--device",
    "devices",
    multiple=True,
    metavar="D",
    help="`host`, `qemu`, `qemu:CPU`, `adb`, `adb:SERIAL` or `adb:all`. Can be repeated.",
)

backend_option = click.option(
    "--backend",
    type=click.Choice(["cpu", "opencl"]),
    default="cpu",
    help="Where the layers run. The default is the CPU, and `opencl` implies --opencl.",
)

cluster_option = click.option(
    "--cluster",
    type=click.Choice(CLUSTERS),
    default="big",
    help="The cores to time on. The default is the fastest, `big`.",
)


def _load_tuning(context: click.Context, option: click.Parameter, paths: tuple[Path]) -> object:
    from mobilegemm.spec.tuning import load_tuning

    return load_tuning(paths)


def _explain_unused(options: "Options", targets: Sequence["Target"]) -> None:
    if options.precision != "f32" and not options.workload:
        click.echo("Note: --precision applies to a WORKLOAD's layers, and none was given", err=True)
    entries = options.tuning.entries
    for target in targets if entries else ():
        tuned = [f"{key.core} ({key.tier})" for key in entries if key.abi == target.name]
        abis = ", ".join(sorted({key.abi for key in entries}))
        found = ", ".join(tuned) or f"nothing, since the tuning is for {abis}"
        click.echo(f"Tuned on {target.name}: {found}", err=True)


# Each is a field of `Options`.
_BUILD_OPTIONS = {
    "precision": click.option(
        "--precision",
        type=click.Choice(["f32", "f16", "int8"]),
        default="f32",
        help="How the workload's float weights are stored. The default is f32.",
    ),
    "tuning": click.option(
        "--tuning",
        type=click.Path(path_type=Path),
        multiple=True,
        callback=_load_tuning,
        metavar="FILE",
        help="A file from `tune`. Can be repeated, and where files overlap the last one counts.",
    ),
    "toolchain": click.option(
        "--toolchain",
        type=click.Choice(["clang", "ndk", "tvm"]),
        default="clang",
        help="The bundled clang (the default), the NDK at ANDROID_NDK_HOME, or TVM.",
    ),
    "cblas": click.option("--cblas", is_flag=True, help="Also export cblas_sgemm."),
    "opencl": click.option("--opencl", is_flag=True, help="Also hold the OpenCL back end."),
    "aar": click.option(
        "--aar", is_flag=True, help="Also make an Android archive, and for a model a Java class."
    ),
    "name": click.option(
        "--name",
        default="mobilegemm",
        help="Replaces `mobilegemm` in file names and `mg` in symbols.",
    ),
}


_sources_argument = click.argument("sources", nargs=-1, metavar="[MODEL... | WORKLOAD]")


def _sources(values: dict[str, Any]) -> dict[str, Any]:
    """Takes the files and the models' options out of a command's values, as fields of `Options`."""
    from mobilegemm.spec.workload_files import load_sources

    workload, files = load_sources(values.pop("sources"))
    models = with_options(files, {name: values.pop(name) for name in MODEL_OPTIONS})
    return {"workload": workload, "models": tuple(models)}


def _decorated(command: Command, options: Iterable[Callable[[Command], Command]]) -> Command:
    for option in reversed(list(options)):
        command = option(command)
    return command


def source_options(command: Command) -> Command:
    """Adds the files and the models' options, and passes them as one `options`."""

    @functools.wraps(command)
    def gather(**values: Any) -> Any:
        from mobilegemm.spec.recipe import Options

        return command(options=Options(**_sources(values)))

    return _decorated(gather, [_sources_argument, *MODEL_OPTIONS.values()])


def check_options(command: Command) -> Command:
    """Adds what a model is checked on. `build_options` passes these in `options` too."""
    data = click.option(
        "--data",
        type=click.Path(path_type=Path),
        metavar="FILE.npz",
        help="A model's inputs, each with a first axis of calls. The default is drawn ones.",
    )
    frames = click.option(
        "--frames",
        type=click.IntRange(1, 100_000),
        metavar="N",
        help="How many calls of a model to check, with its states carried.",
    )
    return _decorated(command, [data, frames])


def build_options(command: Command) -> Command:
    """Adds the files and the options that affect a build, and passes them as one `options`."""

    @functools.wraps(command)
    def gather(**values: Any) -> Any:
        from mobilegemm.spec.recipe import Options

        names = [*_BUILD_OPTIONS, "backend", "data", "frames", "profile"]
        fields = {name: values.pop(name) for name in names if name in values} | _sources(values)
        fields["opencl"] |= fields.get("backend") == "opencl"
        for name in ("data", "frames", "profile"):
            if fields.get(name) and not fields["models"]:
                raise click.UsageError(f"--{name} needs a model")
        options = Options(**fields)
        read_models(options)
        _explain_unused(options, values["targets"])
        return command(options=options, **values)

    return _decorated(
        gather, [_sources_argument, *MODEL_OPTIONS.values(), *_BUILD_OPTIONS.values()]
    )
