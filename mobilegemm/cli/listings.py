"""`targets`, `devices` and `doctor`."""

import click

from mobilegemm.cli.output import print_table
from mobilegemm.errors import RunError


@click.command()
def targets() -> None:
    """List the targets, with their instruction set tiers and tuned cores."""
    from mobilegemm.hardware.target import load_targets, shipped_targets

    print_table(
        ["Target", "Description", "Tiers", "Cores"],
        (
            [target.name, target.description, " ".join(target.tiers), " ".join(target.cores)]
            for target in load_targets(["all", "host", *shipped_targets()])
        ),
    )


@click.command()
def devices() -> None:
    """List the devices that verify and bench can use."""
    from mobilegemm.devices.choose import local_devices
    from mobilegemm.devices.phone import attached_phones

    found, rows = local_devices(), []
    try:
        found += attached_phones()
    except RunError as error:
        click.echo(f"Phones are not listed: {error}", err=True)
    for device in found:
        try:
            rows.append([device.name, device.describe()])
        except RunError as error:
            rows.append([device.name, str(error).removeprefix(f"{device.name} ")])
    print_table(["Device", "Description"], rows)


@click.command()
def doctor() -> None:
    """Say what is missing, and the command that installs it."""
    from mobilegemm.devices.doctor import findings

    found = findings()
    print_table(
        ["Needed for", "Part", "State"],
        ([item.purpose, item.part, item.fix or "ok"] for item in found),
    )
    if any(item.fix and item.essential for item in found):
        raise RunError("nothing can be built until that is fixed")
