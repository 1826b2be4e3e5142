"""Results go to stdout, and progress to stderr."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import click

from mobilegemm.user_input.terminal import printable


def log(items: Iterable[Any], total: int, label: str) -> Iterable[Any]:
    click.echo(label, err=True)
    return items


def _with_bar(items: Iterable[Any], total: int, label: str) -> Iterator[Any]:
    """Its clock moves even while one item takes long."""
    from rich import console, markup, progress

    columns = (*progress.Progress.get_default_columns()[:2], progress.TimeElapsedColumn())
    with progress.Progress(*columns, console=console.Console(stderr=True), transient=True) as bar:
        yield from bar.track(items, total, description=markup.escape(label))


def track(items: Iterable[Any], total: int, label: str) -> Iterable[Any]:
    """A bar on a terminal, and one line in a log."""
    if not sys.stderr.isatty():
        return log(items, total, label)
    return _with_bar(items, total, label)


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A heading that starts with ">" aligns its column to the right. Cells are plain text."""
    from rich import console, table, text

    grid = table.Table(box=None, pad_edge=False)
    for heading in headings:
        side: Any = "right" if heading.startswith(">") else "left"
        grid.add_column(heading.removeprefix(">"), justify=side, overflow="fold")
    for row in rows:
        grid.add_row(*(text.Text(printable(str(cell), " ")) for cell in row))
    screen = console.Console(width=None if sys.stdout.isatty() else 1000)
    with screen.capture() as drawn:
        screen.print(grid)
    click.echo("\n".join(line.rstrip() for line in drawn.get().splitlines()))
