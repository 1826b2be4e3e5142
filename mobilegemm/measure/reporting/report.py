"""`bench`'s results as one HTML page that needs no other file."""

import base64

from mobilegemm.codegen.sources import render
from mobilegemm.measure.reporting import tables
from mobilegemm.measure.reporting.plots import colour, plots
from mobilegemm.measure.timing.results import Results


def report_page(results: Results) -> bytes:
    timed = [run for run in results.runs if any(layer.speed for layer in run.layers)]
    page = render(
        "report/page.html.j2",
        results=results,
        tables=tables,
        colours={run.title: colour(index) for index, run in enumerate(timed)},
        plots=[(plot, base64.b64encode(plot.svg).decode()) for plot in plots(timed)],
    )
    return page.encode(errors="replace")
