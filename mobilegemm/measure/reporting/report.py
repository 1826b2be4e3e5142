"""`bench`'s results as one HTML page that needs no other file."""

import base64

from mobilegemm.codegen.sources import render
from mobilegemm.measure.reporting import tables
from mobilegemm.measure.reporting.plots import colour, kernel_plots, plots
from mobilegemm.measure.timing.results import Results


def report_page(results: Results) -> bytes:
    timed = [run for run in results.runs if any(layer.speed for layer in run.layers)]
    of_models = any(layer.about for run in results.runs for layer in run.layers)
    drawn = kernel_plots(timed) if of_models else plots(timed)
    page = render(
        "report/page.html.j2",
        results=results,
        tables=tables,
        of_models=of_models,
        colours={run.title: colour(index) for index, run in enumerate(timed)},
        plots=[(plot, base64.b64encode(plot.svg).decode()) for plot in drawn],
    )
    return page.encode(errors="replace")
