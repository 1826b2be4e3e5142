"""The report's plots, as SVG."""

import io
import statistics
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import matplotlib
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from mobilegemm.measure.reporting.tables import profile_heading, slowest_steps
from mobilegemm.measure.timing.results import RunResult, Speed
from mobilegemm.user_input.terminal import printable

_MOST_STEPS = 25

Draw = Callable[[Axes, float, Speed, str, float], None]
"""Draws one layer's speed at a height, in a colour, within a thickness."""


class Plot(NamedTuple):
    title: str
    caption: str
    svg: bytes


def colour(index: int) -> str:
    """That of a run, by its place among those with times."""
    shades = matplotlib.color_sequences["tab20"]
    return matplotlib.colors.to_hex([*shades[::2], *shades[1::2]][index % len(shades)])


def _label(text: str, most: int = 48) -> str:
    plain = printable(text, " ")
    return plain if len(plain) <= most else f"{plain[: most - 1]}…"


def _ending(nodes: Sequence[str], most: int = 42) -> str:
    """Nodes' names are paths, which differ at their ends."""
    node = next(iter(nodes), "")
    return node if len(node) <= most else f"…{node[1 - most :]}"


def _write(axes: Axes, x: float, y: float, text: str, speed: Speed) -> None:
    text += "  throttled" if speed.throttling else ""
    axes.annotate(text, (x, y), (7, 0), textcoords="offset points", va="center", fontsize=8.5)


def _draw_time(axes: Axes, y: float, speed: Speed, shade: str, thickness: float) -> None:
    low, _, high = statistics.quantiles(speed.samples_us)
    axes.hlines(y, low, high, shade, linewidth=3)
    axes.plot(speed.median_us, y, "o", color=shade)
    _write(axes, high, y, f"{speed.median_us:.2f}", speed)


def _draw_share(axes: Axes, y: float, speed: Speed, shade: str, thickness: float) -> None:
    if share := speed.share_of_peak:
        axes.barh(y, share, 0.9 * thickness, color=shade)
        _write(axes, share, y, f"{share:.0%}", speed)


def _draw_tail(axes: Axes, y: float, speed: Speed, shade: str, thickness: float) -> None:
    if pacing := speed.pacing:
        axes.hlines(y, speed.median_us, pacing.max_us, shade, linewidth=1)
        for x, marker in ((speed.median_us, "o"), (pacing.p99_us, "D"), (pacing.max_us, "|")):
            axes.plot(x, y, marker, color=shade, markersize=8 if marker == "|" else 5)
        _write(axes, pacing.max_us, y, f"{pacing.max_us:.2f}", speed)


def _microseconds(axes: Axes, period_ms: float | None = None) -> None:
    axes.set_xscale("log")
    if period_ms:
        axes.axvline(period_ms * 1000, color="crimson", linestyle="--", linewidth=1)
    axes.margins(x=0.15)
    # On a narrow scale, a small spread would look large.
    low, high = axes.get_xlim()
    widen = max(1, 20 * low / high) ** 0.5
    axes.set_xlim(low / widen, high * widen)
    axes.xaxis.set_major_locator(ticker.LogLocator(subs=(1, 3)))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_formatter(ticker.NullFormatter())
    axes.set_xlabel("Microseconds a call (log scale)")


def _shares(axes: Axes) -> None:
    axes.axvline(1, color="grey", linewidth=1)
    axes.set_xlim(0, max(1.12, axes.get_xlim()[1]))
    axes.xaxis.set_major_formatter(ticker.PercentFormatter(1))
    axes.set_xlabel("Share of the measured peak")


@contextmanager
def _rows(labels: Sequence[str], height: float, drawn: io.BytesIO) -> Iterator[Axes]:
    """A plot with a row for each label, which ends up in `drawn`."""
    # The browser draws the text, so it doesn't matter which letters matplotlib's own font lacks.
    with matplotlib.rc_context(), warnings.catch_warnings(action="ignore"):
        matplotlib.rcdefaults()
        matplotlib.rcParams["svg.fonttype"] = "none"
        matplotlib.rcParams["text.parse_math"] = False
        figure = Figure((10, height), layout="constrained")
        axes = figure.subplots()
        yield axes
        for row in range(0, len(labels), 2):
            axes.axhspan(row - 0.5, row + 0.5, color="#f2f4f7", zorder=0)
        axes.set_yticks(range(len(labels)), map(_label, labels))
        axes.set_ylim(len(labels) - 0.5, -0.5)
        axes.grid(axis="x", color="#dde1e6")
        axes.set_axisbelow(True)
        axes.spines[["top", "right"]].set_visible(False)
        figure.savefig(drawn, format="svg", metadata=dict.fromkeys(["Date", "Creator"]))


def _svg(
    runs: Sequence[RunResult],
    draw: Draw,
    scale: Callable[[Axes], None],
    shown: Callable[[Speed], object],
) -> bytes:
    """A row for each layer that is `shown`, with the runs side by side in it."""
    speeds = [{x.name: x.speed for x in run.layers if x.speed and shown(x.speed)} for run in runs]
    rows = list(dict.fromkeys(name for by_name in speeds for name in by_name))
    if not rows:
        return b""
    height = 0.8 + 0.22 * len(runs) + len(rows) * (0.1 + 0.19 * len(runs))
    drawn, thickness = io.BytesIO(), 0.8 / len(runs)
    with _rows(rows, height, drawn) as axes:
        for index, by_name in enumerate(speeds):
            for name, speed in by_name.items():
                y = rows.index(name) - 0.4 + (index + 0.5) * thickness
                draw(axes, y, speed, colour(index), thickness)
        scale(axes)
        keys = [Patch(color=colour(index)) for index in range(len(runs))]
        titles = [_label(f"{run.title}: {run.system}, {run.soc}".strip(", "), 110) for run in runs]
        axes.figure.legend(keys, titles, loc="outside upper center", frameon=False)
    return drawn.getvalue()


def kernel_plots(runs: Sequence[RunResult]) -> Iterator[Plot]:
    """One for each model on each device, with its slowest steps."""
    for index, run in enumerate(runs):
        for model in (layer for layer in run.layers if layer.steps):
            steps, drawn = slowest_steps(model)[:_MOST_STEPS], io.BytesIO()
            labels = [f"{number}: {_ending(step.nodes)}" for number, step in steps]
            with _rows(labels, 0.7 + 0.26 * len(steps), drawn) as axes:
                times = [step.median_us for _, step in steps]
                shares = (step.share_of_peak for _, step in steps)
                notes = [f"{share:.0%} of peak" if share else "" for share in shares]
                bars = axes.barh(range(len(steps)), times, color=colour(index))
                axes.bar_label(bars, notes, padding=5, fontsize=8.5)
                axes.margins(x=0.15)
                axes.set_xlabel("Microseconds")
            title = f"Kernels of {model.name}, for {run.title}"
            yield Plot(title, profile_heading(model), drawn.getvalue())


def plots(runs: Sequence[RunResult]) -> Iterator[Plot]:
    """Those for which there are figures."""
    period = next((run.period_ms for run in runs), None)
    every = [
        Plot(
            "Time per layer",
            "The dot is the median, and the line spans the middle half of the samples.",
            _svg(runs, _draw_time, _microseconds, lambda speed: True),
        ),
        Plot(
            "Share of the device's peak",
            "The peak is a loop of nothing but multiply-adds, float or int8 as the layer is, timed "
            "on the same cores. A layer that waits for its weights to load stays well below it.",
            _svg(runs, _draw_share, _shares, lambda speed: speed.share_of_peak),
        ),
        Plot(
            "Slowest calls",
            "The dot is the median, the diamond p99 and the tick the maximum. The dashed line is "
            "the period.",
            _svg(runs, _draw_tail, lambda axes: _microseconds(axes, period), lambda s: s.pacing),
        ),
    ]
    return (plot for plot in every if plot.svg)
